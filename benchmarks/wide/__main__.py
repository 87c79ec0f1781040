"""Time the cases, and print them with the worst ratio first."""

import argparse
import re
import sys

from benchmarks.harness import heading, report
from benchmarks.wide import command_cases, diagnosis_cases, metric_cases, model_cases
from benchmarks.wide.case import Size, timed

FAMILIES = {"metrics": metric_cases, "models": model_cases, "diagnosis": diagnosis_cases, "commands": command_cases}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.wide")
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the cases' names")
    parser.add_argument("--family", choices=FAMILIES, action="append", help="by default, all")
    parser.add_argument("--size", choices=["small", "large"], action="append", help="by default, both")
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on every number of rows")
    arguments = parser.parse_args()

    timings = []
    for size in arguments.size or ["small", "large"]:
        for family in arguments.family or FAMILIES:
            for case in FAMILIES[family].cases(Size(size == "large", arguments.scale)):
                if re.search(arguments.pattern, case.name):
                    timings.append(timed(case))
                    print(f"{timings[-1].ratio:8.2f}  {case.name}", file=sys.stderr, flush=True)

    heading("Everything, the worst first", "scikit-learn", "scipy", "rapidstats")
    for timing in sorted(timings, key=lambda timing: timing.ratio):
        report(timing.case.name, timing.ours, timing.case.peer, timing.theirs)


if __name__ == "__main__":
    main()
