from plframe_eval.splits.plans.plan import Shortage, combined, enough

__all__ = ["Shortage", "combined", "enough"]
