"""From a call's frame and columns to the rows that each fit learns from."""
