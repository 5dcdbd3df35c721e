"""Reads a dataset: `opening`, `loading`, `lookup` and `verification`. Only `load` needs TensorFlow.

A batch comes about from the bottom of this list to the top:

    opening, steps      what the user holds: a split, and one epoch of it
    elements/           the rows, windows or samples at any indices
    records/            the checked bytes of any records, and their values
    collection          the datasets that a path, a list or a glob names
"""
