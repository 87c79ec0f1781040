"""Least squares, ridge and logistic regression, fitted to many splits at once."""
