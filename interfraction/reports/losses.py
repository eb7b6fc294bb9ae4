"""A training run's loss curves, as a table and as a page."""

import numpy as np
import pandas as pd

from interfraction.reports.figures import blank_figure


def loss_files(losses: dict[str, list[float]]) -> dict[str, str]:
    """The text of each file, by its name."""
    table = pd.DataFrame(losses).rename_axis("step").rename(index=lambda step: step + 1)
    figure, window = blank_figure("Training loss", "Step", "Loss"), max(len(table) // 200, 1)
    means = table.reset_index().groupby(np.arange(len(table)) // window).mean()
    for name in losses:
        figure.add_scatter(x=means["step"], y=means[name], name=name, mode="lines")
    return {"loss.csv": table.to_csv(float_format="%.5f"), "loss.html": figure.update_layout(height=520).to_html()}
