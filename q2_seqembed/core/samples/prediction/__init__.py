"""The stored predictor, and applying it to a new study."""
