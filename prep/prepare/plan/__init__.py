"""Deciding which samples go into which shard, before anything is built."""
