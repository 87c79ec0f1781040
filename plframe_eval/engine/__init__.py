"""Exact totals and orders of any number of rows, as map and merge steps that run here or on a cluster."""
