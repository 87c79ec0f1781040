from plframe_eval.runtime.display import as_html

__all__ = ["as_html"]
