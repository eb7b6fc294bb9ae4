"""Plotly figures, as pure functions of their data."""
