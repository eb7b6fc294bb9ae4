"""Adaptive radiotherapy: daily CBCT in; contours, synthetic CT and QA out."""

__version__ = "0.5.0"
