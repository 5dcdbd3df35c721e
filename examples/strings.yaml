# A letter sets its channel at the current position and moves on by one; a digit skips that many
# positions. So a1b2b is a at 0, b at 2 and b at 5: ones at 1, 202 and 502.
input: data/strings.csv
features:
  vector:
    from: text
    encode: positional
    alphabet: {a: 1, b: 2}           # character: channel
    positions: 10
    depth: 100                       # channels per position
    shape: [1000]                    # flat, instead of [10, 100]
output: out/strings
