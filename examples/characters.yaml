# Text as characters on stateful lanes: what examples/character_model.py trains on.
# Data: the language reference that Python ships in pydoc_data.
input:
  path: data/python-reference.txt
  format: text                       # one document; `document: line` would make each line a series
  tokenize: {by: characters}         # or words, bytes, or the path of a tokenizer.json
features:
  token: {encode: index}
split:   {by: time, fractions: {train: 0.95, eval: 0.05}}
targets: {next_token: {feature: token, shift: 1}}
windows: {batch_size: 32, time_depth: 64}
output: out/characters
