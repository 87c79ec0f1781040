"""Intervals, bands and paired tests."""
