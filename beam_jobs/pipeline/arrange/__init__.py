"""Puts the rows in order, and divides them into series and splits."""
