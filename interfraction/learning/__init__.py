"""Cohorts of contoured scans, the site and patient-specific models trained on them, and their acceptance test."""
