"""The built-in metrics and curves, a family a file."""
