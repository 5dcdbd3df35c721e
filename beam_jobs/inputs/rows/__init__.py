"""What becomes of a source row: `where` keeps it or not, `steps` and `tokenize` unfold it."""

from beam_jobs.inputs.rows.rules import RowRules
from beam_jobs.inputs.rows.settling import columns_to_read, settle

__all__ = ["RowRules", "columns_to_read", "settle"]
