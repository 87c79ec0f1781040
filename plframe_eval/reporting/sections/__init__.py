"""The sections of a report. Each file computes the tables of its sections, and then puts them in words and charts."""
