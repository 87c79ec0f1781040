"""Metrics and curves as Polars expressions."""

__all__: list[str] = []
