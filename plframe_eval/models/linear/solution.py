"""Until its importers have moved to `design`."""

from plframe_eval.models.linear.design import Solution as Solution
