"""Packed DNA sequences and taxonomies: file formats, k-mers, trimming and the marker filter."""
