"""Shards of TFRecords, in any layout: how their bytes are written, found, checked and parsed."""
