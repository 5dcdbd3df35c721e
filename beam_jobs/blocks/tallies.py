"""What the fit hands on to the writers."""

from dataclasses import dataclass

from beam_jobs.dataset.manifest import Feature
from beam_jobs.job.work import WorkFile


@dataclass(frozen=True)
class Fitted:
    archive: WorkFile  # of transform/, serving/ and statistics.json
    sha256: str
    features: dict[str, Feature]
    warnings: tuple[str, ...] = ()
