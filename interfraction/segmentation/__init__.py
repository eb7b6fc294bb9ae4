"""Contours for the day's scan."""
