"""Proposing settings for a layout, from names and cells. What is proposed is then applied as if it were typed."""
