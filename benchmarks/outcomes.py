"""What many simulated intervals and tests come to."""

from dataclasses import dataclass

import polars as pl


@dataclass(frozen=True)
class Rate:
    """How often something happened among the trials that got an answer, and how often they got none."""

    share: float
    unanswered: float

    @classmethod
    def of(cls, outcomes):
        return cls(outcomes.mean() if outcomes.count() else float("nan"), outcomes.is_null().mean())

    def shown(self, least=0, most=100):
        """As a percentage. Bold errs on the unsafe side; the share with no answer follows if it matters."""
        if self.unanswered == 1:
            return "none"
        share, unanswered = round(100 * self.share, 1), round(100 * self.unanswered)
        text = f"{share}" if least <= share <= most else f"**{share}**"
        return text + (f" ({unanswered})" if unanswered >= 5 else "")


def coverage(intervals, truth):
    return Rate.of((intervals["lower"] <= truth) & (intervals["upper"] >= truth))


def findings(tests):
    """How often the models were told apart at 5%."""
    return Rate.of(tests["p_value"] < 0.05)


def power(tests):
    """How often a real difference was found. A trial without an answer found none."""
    return (tests["p_value"] < 0.05).fill_null(False).mean()


def best_power(differences):
    """The power of a test that knew how far the trials' differences scatter."""
    return (differences.abs() > 1.96 * differences.std()).fill_null(False).mean()


def width(intervals, value="value"):
    """The median width, over that of the middle 95% of the trials' values."""
    least = intervals[value].quantile(0.975) - intervals[value].quantile(0.025)
    return intervals.select((pl.col("upper") - pl.col("lower")).median()).item() / least


def print_heading(*columns):
    print(f"\n| {' | '.join(columns)} |\n|---|{'--:|' * (len(columns) - 1)}")


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def verdict_cells(intervals, truth, of_equals, of_unequals, value="value"):
    """Coverage, width, false findings, and power beside the best that could be had."""
    found = f"{100 * power(of_unequals):.0f} of {100 * best_power(of_unequals['difference']):.0f}"
    return [
        coverage(intervals, truth).shown(least=93),
        f"{width(intervals, value):.2f}",
        findings(of_equals).shown(most=7),
        found,
    ]


VERDICT_COLUMNS = ["Covers", "Width", "False findings", "Power"]
