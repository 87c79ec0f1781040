"""The input rules, stated once for everything else."""
