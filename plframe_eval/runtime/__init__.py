"""Progress, interruption, the machine's limits, and the module paths that stored pickles name."""
