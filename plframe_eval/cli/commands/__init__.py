"""A module for each command, with `SUMMARY`, `add_flags(parser)` and `run(args)`, and the flags that they share."""
