"""Charts of the curves of binary scores, or of each class against the rest."""
