from plframe_eval.engine.ranking.ranked_rows import _ENTRIES_AT_ONCE, PooledScores

__all__ = ["_ENTRIES_AT_ONCE", "PooledScores"]  # TRANSITION
