"""Until the report has moved over."""

from typing import Any

from plframe_eval.diagnosis.weakness.halves import Halves
from plframe_eval.diagnosis.weakness.named_slices import weakest_slice


def weakest_given(sliced: Any, metric: Any, options: Any, ci: float, min_rows: int) -> dict[str, Any] | None:
    request, confidence = Halves.of_scored(sliced, sliced.keys, metric, options, ci)
    request.by = {key: key for key in request.carried["over"]}
    slices = sliced.slices.select("n", **dict(zip(request.by, sliced.keys, strict=True)))
    weakest = weakest_slice(request, slices, confidence, min_rows)
    return weakest and weakest | {"panel": weakest["position"]}
