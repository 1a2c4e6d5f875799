"""From storage to checked bytes in memory, ahead of their use."""
