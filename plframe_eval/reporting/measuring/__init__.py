"""Every table of a report on scores. Nothing else in a report reads rows."""
