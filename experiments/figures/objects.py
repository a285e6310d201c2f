"""Pictures of one context: its images, its way through the layers, and attention on it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from .canvas import Canvas
from .exhibits import Exhibit

_MOST_LAYERS = 4  # A figure shows at most this many, and its table has all.


def images(title: str, table: pd.DataFrame, seed: str) -> Exhibit:
    contexts = [rows for _, rows in table.groupby("context")]
    canvas = Canvas(title, 3 * len(contexts), columns=3, height=1.9, narrow_columns=3)
    titles = (
        r"context $\mu$",
        r"target $\Lambda(\mu, {\cdot})_\sharp \mu$",
        r"model $f(\mu, {\cdot})_\sharp \mu$",
    )
    for index, rows in enumerate(contexts):
        panels = canvas.panels[3 * index : 3 * index + 3]
        for axes, name, text in zip(panels, ("x", "target", "model"), titles, strict=True):
            _cloud(canvas, axes, rows, name)
            if index == 0:
                axes.set_title(text)
        _same_limits(panels[1:])
        if "x_1" in rows:
            panels[0].set(xlim=(-1.08, 1.08), ylim=(-1.08, 1.08))
    note = _legend(table)
    caption = (
        f"{title}: the first {len(contexts)} unseen contexts, one in each row, and where the "
        f"target and the model send their atoms. {note} {seed}"
    )
    return Exhibit("images", caption, table, canvas.finish(note))


def layers(title: str, table: pd.DataFrame, seed: str) -> Exhibit:
    shown = _evenly(table.layer, _MOST_LAYERS + 1)
    canvas = Canvas(title, len(shown), columns=5, height=1.6, sharey=True, narrow_columns=3)
    for axes, layer in zip(canvas.panels, shown, strict=True):
        _cloud(canvas, axes, table[table.layer == layer], "y")
        axes.set_title(f"layer {layer}" if layer else "lifted")
    _same_limits(canvas.panels)
    for axes in canvas.panels[1:]:
        axes.set_ylabel("")
    note = _legend(table)
    caption = (
        f"{title}: the first unseen context after the lift and after layers, each seen through the "
        f"model's read-out, so that the last panel is the model's output. {note} {seed}"
    )
    return Exhibit("layers", caption, table, canvas.finish(note))


def attention(title: str, table: pd.DataFrame, seed: str) -> Exhibit:
    shown = table[table.layer.isin(_evenly(table.layer, _MOST_LAYERS))]
    shows_weights = table.of[0] == "weight"
    columns = shown.layer.nunique()
    panels = columns * shown["head"].nunique()
    canvas = Canvas(title, panels, columns, 1.6 if panels > 2 else 2.3, narrow_columns=2)
    patterns = shown.groupby(["layer", "head"] if canvas.narrow else ["head", "layer"])
    top = shown.value.max() or 1
    second_percentile = np.nan_to_num(shown.value[shown.value > 0].quantile(0.02))
    low = np.clip(second_percentile, top / 1e4, top / 2)
    norm = LogNorm(low, top)
    for axes, (_, rows) in zip(canvas.panels, patterns, strict=True):
        matrix = np.ma.masked_equal(rows.pivot(index="i", columns="j", values="value"), 0)
        image = axes.imshow(matrix, cmap="viridis", norm=norm, interpolation="none")
        name = f"layer {rows.layer.iloc[0]}"
        if shows_weights:
            name += f", head {rows['head'].iloc[0]}"
        axes.set(title=name, xlabel="key $j$", ylabel="query $i$")
        axes.locator_params(integer=True, nbins=4)
        axes.grid(False)
        axes.label_outer()
    figure: Any = canvas.panels[0].figure
    if shows_weights:
        label = "attention weight"
        meaning = (
            "the share of atom j in the average that a head takes for atom i, its mass included"
        )
    else:
        label = r"$\|\partial g_i / \partial x_j\|$"
        meaning = "how strongly the mixer's output g at token i depends on token j"
    bar = figure.colorbar(image, ax=canvas.panels, label=label, shrink=0.8, pad=0.03, extend="min")
    bar.set_ticks(LogLocator(subs=(1, 2, 5) if top < 100 * low else (1,)))
    bar.ax.yaxis.set_major_formatter("{x:g}")
    bar.ax.yaxis.set_minor_formatter(NullFormatter())
    note = f"Atoms in the order of {table.by[0]}. White is 0."
    caption = f"{title}: {meaning}, on an unseen context. {note} {seed}"
    return Exhibit("attention", caption, table, canvas.finish(note))


def _evenly(layers: pd.Series, count: int) -> np.ndarray:
    return np.unique(np.linspace(layers.min(), layers.max(), count).round().astype(int))


def _legend(table: pd.DataFrame) -> str:
    colour = "later" if table.time.notna().any() else "further right"
    return f"An atom keeps its colour: the {colour} in μ, the lighter. Area grows with mass."


def _cloud(canvas: Canvas, axes: Axes, rows: pd.DataFrame, name: str) -> None:
    """Two coordinates of a vector. A scalar is drawn against the token, or a token by its mass."""
    if f"{name}_1" in rows:
        symbol = "x" if name == "x" else "y"
        x, x_label = rows[f"{name}_0"], f"${symbol}_0$"
        y, y_label = rows[f"{name}_1"], f"${symbol}_1$"
    elif name == "x":
        x, x_label = rows.x_0, "$x_0$"
        y, y_label = rows.weight, "mass"
    else:
        x, x_label = rows.x_0, "$x_0$"
        y, y_label = rows[f"{name}_0"], "$y$"
    shade = (rows.time if rows.time.notna().any() else rows.x_0).rank()
    area = (3 if canvas.narrow else 8) * np.clip(128 * rows.weight, 0.2, 5)
    axes.scatter(x, y, area, shade, cmap="viridis", edgecolors="0.2", linewidths=0.2)
    axes.set_xlabel(x_label, labelpad=0)
    axes.set_ylabel(y_label, labelpad=0)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10]))


def _same_limits(panels: Sequence[Axes]) -> None:
    x = np.array([axes.get_xlim() for axes in panels])
    y = np.array([axes.get_ylim() for axes in panels])
    for axes in panels:
        axes.set(xlim=(x.min(), x.max()), ylim=(y.min(), y.max()))
