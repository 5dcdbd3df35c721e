"""Writes records and shards, and commits them."""
