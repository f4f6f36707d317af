"""Sequence alignment and pairwise identity."""
