"""Splits as fold-id columns."""

__all__: list[str] = []
