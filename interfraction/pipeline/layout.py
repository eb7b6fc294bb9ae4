"""The names within a result's folder."""

RTSTRUCT = "RS.dcm"
SCT = "sct"
REPORT = "report.json"
