from plframe_eval.metrics.order.score_counts import at_thresholds, threshold_table

__all__ = ["at_thresholds", "threshold_table"]  # TRANSITION
