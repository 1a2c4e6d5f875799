"""From stored values to a finished batch, for every reader."""
