"""One file for each container or file format."""
