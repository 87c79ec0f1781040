"""The seeded algorithms behind fold ids. Users store those ids, so no result here may change."""
