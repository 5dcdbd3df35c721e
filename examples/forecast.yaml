# Shuffled samples of context and horizon: what examples/forecaster.py trains on.
# Data: Seattle's daily weather, 2012 to 2015 (NOAA, public domain), from the vega_datasets package.
input: data/seattle-weather.csv
features:
  temp_max:      {scale: z_score, fill: previous}
  temp_min:      {scale: z_score, fill: previous}
  precipitation: {scale: z_score, fill: previous}
  season:        {from: date, calendar: day_of_year, encode: cyclic}   # known ahead of time
sequence: {order_by: [date], every: 1d}   # a day that the file skips is inserted, and is no label
split:    {by: time, starts: {eval: 2015-01-01}}   # eval's first contexts reach back into 2014
samples:  {context: 28, horizon: 7, future: [temp_max, season]}
output: out/forecast
