"""Timings beside the peers. Run them with `make bench` and `make bench-large`."""
