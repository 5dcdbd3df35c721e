"""Where a row goes: order, series, splits and cursors."""
