"""Reading the files that the user named as one query of the wanted columns."""
