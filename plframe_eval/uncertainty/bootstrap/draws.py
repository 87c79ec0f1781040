from plframe_eval.uncertainty.bootstrap.replicates import drawn

__all__ = ["drawn"]  # TRANSITION
