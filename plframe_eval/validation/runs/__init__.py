"""What outlasts one call of `cross_validate`: its stored fits, its models as columns, and results combined."""
