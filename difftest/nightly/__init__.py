"""Runs over time: making one, merging its shards, and comparing it with the baseline and the history."""
