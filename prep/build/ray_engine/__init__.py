"""Running tasks with Ray Data. Nothing outside this package imports Ray.

It reaches into Ray's private parts, which is why `pyproject.toml` allows only one minor release of Ray.
"""
