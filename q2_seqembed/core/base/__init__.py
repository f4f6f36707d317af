"""Shared infrastructure: storage, threads, settings, message formatting and vector operations."""
