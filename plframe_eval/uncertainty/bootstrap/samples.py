from plframe_eval.uncertainty.bootstrap.resampling import Sample, lists_of

__all__ = ["Sample", "lists_of"]  # TRANSITION
