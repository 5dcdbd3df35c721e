"""From the number of a record to its checked bytes, and from those to arrays."""
