"""Overlap and distance metrics, Bland-Altman statistics, findings and action levels."""
