"""How large each measurement is, in rows unless named otherwise."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sizes:
    small: int = 2_048  # the run whose time is the fixed cost
    table: int = 4_000_000
    long_table: int = 16_384_000
    forecast: int = 8_000_000
    row_wise: int = 250_000  # enough that the extra time outweighs the noise in the fixed cost
    scale_from: int = 2_000_000
    scale_to: int = 20_000_000
    robot: int = 32_768
    long_robot: int = 2_097_152
    events: int = 16_000_000
    series: int = 4_000_000
    days: int = 365
    daily_series: int = 1_000
    documents_mb: int = 400
    prompts_mb: int = 200
    short_documents: int = 10_000_000
    episode_frames: int = 100_000
    vocabulary: int = 1_000_000  # distinct values
    shapes: int = 131_072
    encoder_batch: int = 16_000
    loop_batch: int = 500
    probe_seconds: float = 3


FULL = Sizes()
QUICK = Sizes(
    table=200_000,
    long_table=400_000,
    forecast=400_000,
    row_wise=20_000,
    scale_from=20_000,
    scale_to=200_000,
    robot=2_048,
    long_robot=32_768,
    events=400_000,
    series=200_000,
    days=8,
    daily_series=100,
    documents_mb=20,
    prompts_mb=10,
    short_documents=200_000,
    episode_frames=2_000,
    vocabulary=20_000,
    shapes=8_192,
    loop_batch=100,
    probe_seconds=0.5,
)
