"""Choosing rows: subsets, splits, balanced classes and mixes."""
