"""Grids, volumes and structures are in patient LPS millimetres, with arrays indexed (z, y, x)."""
