"""Row operations: pure functions of sorted Arrow tables, one to a file. See `operation.py`."""
