"""Dose-volume histograms, the dose of the day, its accumulation and its goals are computed here."""
