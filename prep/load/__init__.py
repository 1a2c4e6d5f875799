"""Reading a data set back. Stands on `format` alone."""
