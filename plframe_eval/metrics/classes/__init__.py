"""What label metrics of several classes are written in: averages, sets of labels, and grades."""
