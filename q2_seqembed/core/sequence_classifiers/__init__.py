"""Classifiers of labelled sequences, based on token counts or on string kernels."""
