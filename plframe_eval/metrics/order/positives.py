from plframe_eval.metrics.order.score_counts import Positives, pairs_in_order

__all__ = ["Positives", "pairs_in_order"]  # TRANSITION
