# Action chunks from episodes: two observations, and the next eight actions to imitate.
# Data: pendulums that examples/inputs.py simulates, with one episode on each line.
input:
  path: data/episodes.jsonl
  steps: steps                       # a list of objects; each becomes a row, each line a series
features:
  angle:  {from: steps.observation.angle, scale: z_score}
  speed:  {from: steps.observation.speed, scale: z_score}
  action: {from: steps.action, scale: min_max}
  task:   {encode: index}            # no list, so it repeats on each step
split: {by: series, fractions: {train: 0.8, eval: 0.2}}
samples:
  context: 2
  horizon: 8
  future: [action]
  shift: 0                           # the chunk starts with the action of the last observed step
  edges: repeat                      # every step gives a sample; `future_valid` marks the real ones
output: out/chunks
