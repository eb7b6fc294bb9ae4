"""A patient's plans, courses, fractions and scans are derived here from the objects that have come."""
