"""Our metrics and models, in the forms that scikit-learn takes."""

from plframe_eval.bridges.sklearn_forms import scorer, to_sklearn

__all__ = ["scorer", "to_sklearn"]
