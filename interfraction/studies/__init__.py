"""Cohorts from DICOM, NIfTI or the database; training on them; and cross-validation."""
