"""Attributing a model's predictions to taxa."""
