"""Untyped columns to the types that the job asks for, whatever the format."""
