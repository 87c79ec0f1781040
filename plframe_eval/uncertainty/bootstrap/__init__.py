"""Resampling rows or clusters of slices that fit in memory."""
