"""Running tasks with Ray Data. Nothing outside this package imports Ray."""
