"""Timings taken inside a process of their own. Each module has a `measure` that returns JSON."""
