"""Which samples each rank takes at each step. No I/O."""
