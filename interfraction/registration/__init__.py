"""Rigid and deformable registration of the planning CT to the day's scan."""
