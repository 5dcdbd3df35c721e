# The encoder of strings.yaml, on chess positions in FEN: one plane per kind of piece.
input: data/positions.csv
features:
  board:
    from: fen
    encode: positional
    alphabet: PNBRQKpnbrqk           # channels 0 to 11
    positions: 64
    row_separator: /
    row_width: 8                     # a rank of any other width is a bad row
    stop: " "                        # whose move it is, and all that follows, is not read
    shape: [8, 8, 12]                # from a8 to h1
output: out/boards
