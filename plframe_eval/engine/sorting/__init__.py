"""Rows as integer keys in NumPy arrays, and their sort."""
