"""Bytes to untyped columns: one reader per format."""
