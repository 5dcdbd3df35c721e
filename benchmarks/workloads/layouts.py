"""Columns and window shapes that the jobs and their baselines must agree on."""

from beam_jobs.transforms.encodings.grammar import Grammar

TABLE_NUMBERS = tuple(f"x{n}" for n in range(8))
TABLE_COLUMNS = ("step", *TABLE_NUMBERS, "category", "board")
TABLE_CATEGORIES = 50
TABLE_DEPTH, TABLE_LANES = 32, 64

PIECES = "PNBRQKpnbrqk"
BOARD = Grammar(
    channels=tuple((piece, channel) for channel, piece in enumerate(PIECES)),
    positions=64,
    depth=len(PIECES),
    row_separator="/",
    row_width=8,
)

ROBOT_VECTORS = ("positions", "speeds", "action")
ROBOT_JOINTS = 4
ROBOT_IMAGE = (32, 32, 3)
ROBOT_DEPTH, ROBOT_LANES = 16, 32
