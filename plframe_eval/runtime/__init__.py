"""What is shown during work, interruption, the machine's limits, and the module paths that stored pickles name."""
