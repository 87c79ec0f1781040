"""What can be known of a user's lazy query without running it: whether it repeats, and which files it reads."""
