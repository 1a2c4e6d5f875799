"""One file for each family of data sets that has habits of its own."""
