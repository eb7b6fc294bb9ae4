"""People approve, correct and decide on contours here, and answer held scans."""
