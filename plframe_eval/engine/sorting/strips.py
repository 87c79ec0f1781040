from plframe_eval.engine.sorting.runs import on_threads

__all__ = ["on_threads"]  # TRANSITION
