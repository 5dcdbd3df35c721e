"""What becomes of a value: filling, scaling and the encodings."""
