"""Pipelines: features that are learnt anew in each fit, and the steps that make them."""
