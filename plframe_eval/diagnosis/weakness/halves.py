"""Until the report has moved over."""

from typing import Any

from plframe_eval.engine.request import Request, Resources
from plframe_eval.uncertainty.confidence import Confidence


class Halves:
    @staticmethod
    def of_scored(scored: Any, columns: Any, metric: Any, options: Any, ci: float) -> Any:
        reading = scored.reading
        request = Request.of(
            scored.query,
            scored.truth,
            scored.scores,
            reading.get("sample_weight"),
            reading.get("missing", "raise"),
            Resources(reading.get("memory_limit"), reading.get("spill_dir"), reading.get("client")),
            metrics=[metric],
            options={**options, "pos_label": reading.get("pos_label")},
            carried={"over": columns},
            query=scored.carried.get("query") if metric.per_query else None,
            cluster=scored.intervals.get("cluster"),
            time=scored.timed.get("time"),
        )
        return request, Confidence.of(ci, "auto", None, 1000, scored.intervals.get("seed", 0))
