"""Where the engine's steps run: on this machine's threads, or on a Dask cluster."""
