"""Choosing among candidate models on inner splits."""
