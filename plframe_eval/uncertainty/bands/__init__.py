"""Pointwise bands around curves."""
