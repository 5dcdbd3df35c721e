from beam_jobs.inputs.readers.csv.head import open_head

__all__ = ["open_head"]
