"""Compiled kernels and codecs, on plain arrays and bytes."""
