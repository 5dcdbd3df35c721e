"""The public readers: `open`, `load`, `lookup` and `verify`. Only `load` needs TensorFlow.

A batch comes about from the bottom of this list to the top:

    opening, batches    what the user holds: a split, and one epoch of it
    ../layouts/         the rows, windows or samples at any indices
    ../records/         the checked bytes of any records, and their values
    collection          the datasets that a path, a list or a glob names
"""
