"""Streams to shards of records, and the draft of their manifest."""
