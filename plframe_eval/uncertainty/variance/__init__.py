"""The standard errors of estimates, from their independent units and from time, and the margins that follow."""
