"""The keys of `input` that say what becomes of a source row: whether it stays, and its steps."""

from beam_jobs.config.section import Section


class RowKeys(Section):
    trim: bool = False
    """Cuts the step columns, or the arrays of one episode, to the shortest."""
