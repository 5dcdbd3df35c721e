"""The output contract: what a dataset's files are, and how to write and read them. No Beam."""
