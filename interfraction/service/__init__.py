"""Running everything as one process tree."""
