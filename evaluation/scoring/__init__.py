"""Scores a run's checkpoints: the eval loop, its table, its files and its plots."""
