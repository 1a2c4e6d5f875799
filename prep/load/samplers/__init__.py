"""The samples that a stored row offers: itself, its windows or its patches."""
