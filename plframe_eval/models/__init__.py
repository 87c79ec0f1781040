"""Models: immutable descriptions that fit to a frame."""

__all__: list[str] = []
