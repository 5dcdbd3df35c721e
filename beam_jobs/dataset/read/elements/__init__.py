"""From records to what a trainer indexes: rows, windows or samples."""
