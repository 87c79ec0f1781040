"""`drift`: how far columns have moved from a reference."""
