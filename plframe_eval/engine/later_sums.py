from plframe_eval.engine.whole_groups import added, later_sums

__all__ = ["added", "later_sums"]  # TRANSITION
