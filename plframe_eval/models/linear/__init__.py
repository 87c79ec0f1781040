"""Least squares, ridge and logistic regression, fitted to many splits at once."""

from typing import TYPE_CHECKING

from plframe_eval.runtime.old_paths import moved_class

if not TYPE_CHECKING:
    __getattr__ = moved_class
