"""The DICOM node: receiving, archiving, and linking scans to plans."""
