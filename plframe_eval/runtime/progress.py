from plframe_eval.runtime.display import announced, progress_bar

__all__ = ["announced", "progress_bar"]
