"""Models that map sequences to unit vectors, and the `Encoder` that wraps any of them."""
