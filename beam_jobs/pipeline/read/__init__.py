"""Files or a PCollection to typed blocks, in which each row has its id."""
