"""Everything that a department does: intake, courses, contouring, review, dose tracking, export and upkeep."""
