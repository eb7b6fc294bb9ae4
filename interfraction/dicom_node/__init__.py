"""The DICOM node: receiving, archiving, linking scans to plans, pulling and exporting."""

import logging

# pynetdicom's own log lines quote UIDs and data sets.
logging.getLogger("pynetdicom").setLevel(logging.CRITICAL + 1)
