"""Models that learn something more from other models' out-of-fold predictions."""
