"""The library's version. The build reads it from here, and so does code that may not import the whole package."""

__version__ = "0.2.0"
