"""Under IPython, applying a transform imports Beam's interactive mode, only to alter its label.

That import adds log handlers, and fails with pandas 3.
"""

from contextlib import AbstractContextManager

from apache_beam import pipeline

from beam_jobs.runtime.patches.replacing import replaced


def labels_left_alone() -> AbstractContextManager[None]:
    return replaced(pipeline, "alter_label_if_ipython", lambda *_: None)
