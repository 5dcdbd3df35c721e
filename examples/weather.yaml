# Ids, one-hots, a split, a target and windows in one job: what examples/stateful_lstm.py trains on.
# Data: Seattle's daily weather, 2012 to 2015 (NOAA, public domain), from the vega_datasets package.
input: data/seattle-weather.csv
features:
  precipitation: {scale: z_score}    # statistics and vocabularies come from train only
  temp_max:      {scale: z_score}
  temp_min:      {scale: z_score}
  wind:          {scale: z_score}
  weather:       {encode: one_hot}   # drizzle, fog, rain, snow, sun, and a slot for anything else
sequence: {order_by: [date]}         # for many stations, add series_by: [station]
split:    {by: time, starts: {eval: 2015-01-01}}
targets:  {next_temp_max: {feature: temp_max, shift: 1}}
windows:  {batch_size: 4, time_depth: 14}
output: out/weather
