"""The output folder, from its first marker to its manifest."""
