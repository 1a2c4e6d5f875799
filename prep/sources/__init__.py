"""From an input to its samples, labels and splits. `reading.py` is the way in."""
