"""`weak_slices`: the search for rows on which a model does worse."""
