"""What formulas of order and rank are written in, and how an expression computes it."""
