"""Seeded inputs, each with the job that reads it."""
