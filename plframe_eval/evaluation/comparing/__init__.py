"""Models against each other: paired tests, rankings, and the rows that a test needs."""
