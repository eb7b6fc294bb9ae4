"""From a plan and a CBCT to contours, a synthetic CT and QA. `contour` and the fraction flow run the same stages."""
