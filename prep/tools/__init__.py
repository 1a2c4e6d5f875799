"""Looking at a data set or a machine. These return data, and `prep.cli` prints it."""
