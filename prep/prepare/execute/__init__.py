"""Building shards: one routine, and the engines that run it."""
