"""What other libraries' estimators need in order to be fitted on Polars frames."""
