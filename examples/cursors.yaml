# Four cursors, five steps apart, walk through one recording. A record holds the next three steps
# of each, so every feature is [time_depth, batch_size, ...] and each lane goes on in the next one.
input: data/robot-*.tfrecord         # 21 steps in three files, from examples/inputs.py
features:
  positions: {shape: [4]}
  speeds:    {shape: [4]}
  action:    {shape: [4]}
  vision:    {decode: raw, dtype: uint8, shape: [24, 32, 3]}
  index:     {dtype: int64}
windows: {batch_size: 4, time_depth: 3, inter_cursor_space: 5}
output: out/cursors
