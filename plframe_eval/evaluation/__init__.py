"""Metrics, curves and comparisons of whole frames."""

__all__: list[str] = []
