"""Selecting, fitting and cross-validating a model of sample vectors."""
