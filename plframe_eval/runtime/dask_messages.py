from plframe_eval.runtime.interruption import answer, pickled, release

__all__ = ["answer", "pickled", "release"]
