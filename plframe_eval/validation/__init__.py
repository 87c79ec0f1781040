"""Cross-validation, tuning and stacking."""

__all__: list[str] = []
