"""Handing batches to NumPy, torch and Ray Data."""
