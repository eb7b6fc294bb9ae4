"""The DICOM node is the network only: the SCP, the SCU, query and retrieve, and TLS."""

import logging

# pynetdicom's own log lines quote UIDs and data sets.
logging.getLogger("pynetdicom").setLevel(logging.CRITICAL + 1)
