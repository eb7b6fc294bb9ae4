"""A training run's losses are written as a table and as an SVG plot, so that training needs no plotting library."""

from html import escape
from itertools import cycle

import numpy as np
import pandas as pd

COLOURS = ("#1f6feb", "#d97706", "#059669", "#dc2626")
WIDTH, HEIGHT, MOST_POINTS = 800, 400, 200  # of the plotting area, and of one curve


def loss_files(losses: dict[str, list[float]]) -> dict[str, str]:
    """Return the text of `loss.csv` and `loss.html`, by file name, for each network's loss at each step."""
    table = pd.DataFrame(losses).rename_axis("step").rename(index=lambda step: step + 1)
    means = table.reset_index().groupby(np.arange(len(table)) // max(len(table) // MOST_POINTS, 1)).mean()
    low, high = min(means[list(losses)].min().min(), 0), max(means[list(losses)].max().max(), 1e-6)
    parts = [f'<text x="{WIDTH / 2}" y="{HEIGHT + 45}">Step</text><text x="-35" y="-20">Loss</text>']
    for loss in _ticks(low, high):
        y = HEIGHT * (high - loss) / (high - low)
        parts.append(f'<path d="M0 {y:.1f}H{WIDTH}" stroke="#e5e7eb"/><text x="-35" y="{y + 5:.1f}">{loss:g}</text>')
    for step in filter(float.is_integer, _ticks(0, len(table))):
        parts.append(f'<text x="{WIDTH * step / len(table):.1f}" y="{HEIGHT + 22}">{step:.0f}</text>')
    for k, (name, colour) in enumerate(zip(losses, cycle(COLOURS))):
        xs, ys = WIDTH * means["step"] / len(table), HEIGHT * (high - means[name]) / (high - low)
        points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))
        parts.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts.append(f'<text x="{100 + 140 * k}" y="-20" fill="{colour}">{escape(name)}</text>')
    page = (
        '<!doctype html><meta charset="utf-8"><title>Training loss</title>'
        '<body style="font: 15px system-ui, sans-serif; max-width: 60rem; margin: 2rem auto"><h1>Training loss</h1>'
        f'<svg viewBox="-70 -40 {WIDTH + 110} {HEIGHT + 95}" text-anchor="middle">{"".join(parts)}</svg></body>'
    )
    return {"loss.csv": table.to_csv(float_format="%.5f"), "loss.html": page}


def _ticks(low: float, high: float) -> list[float]:
    power = 10 ** np.floor(np.log10((high - low) / 8))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor * 8 >= high - low)
    return (step * np.arange(-(-low // step), high // step + 1) + 0.0).tolist()
