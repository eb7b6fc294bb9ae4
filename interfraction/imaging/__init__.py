"""Grids, volumes, structures and resampling, in patient LPS millimetres with arrays indexed (z, y, x)."""
