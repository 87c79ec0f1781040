from plframe_eval.uncertainty.bootstrap.statistics import calibration_noise

__all__ = ["calibration_noise"]  # TRANSITION
