"""Width against depth at equal parameters, which the sequel to the first paper leaves open."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from ..figures import Canvas, Exhibit
from ..figures.labels import seeds_note, span, split, word
from ..figures.layout import log_ticks
from ..jobs.job import Study
from ..store.view import View


@dataclass(frozen=True)
class WidthAndDepth(Study):
    shown = ("model.", "target.", "optimizer.")

    def exhibits(self, view: View) -> Iterator[Exhibit]:
        errors = _errors(view)
        n = view.jobs[0].typical_size
        trained = errors[errors.n == n]
        title = f"Width against depth; trained on up to {n} tokens"
        if view.variant:
            title += f"; {view.details}"
        note = f"{seeds_note(errors)} {span(trained.parameters.astype(int))} parameters."

        caption = (
            f"{title}: rel_rmse at {n} tokens, after equally many steps. The wide model has all "
            f"its heads in one layer, and the narrow one has d' in each. {note}"
        )
        canvas = _by_target(title, trained, "heads", "heads in all layers together")
        yield Exhibit("width_and_depth", caption, trained, canvas.finish(note))

        caption = f"{title}: rel_rmse on the same paths, sampled at each length. {note}"
        canvas = _by_target(title, errors.dropna(axis=1, how="all"), "n", "tokens $n$")
        yield Exhibit("lengths", caption, errors, canvas.finish(note))

        unused = ["target.label", "n", "metric", "contexts", "method"]
        table = trained.drop(columns=unused, errors="ignore")
        yield Exhibit("width_and_depth_errors", f"rel_rmse at {n} tokens. {note}", table)


def _errors(view: View) -> pd.DataFrame:
    """rel_rmse over the seeds, with each model's heads in all layers; NaN if it has none."""
    rows = view.metrics("model.heads", "parameters")
    rows = rows[rows.metric == "rel_rmse"].astype({"n": int})
    in_a_layer = pd.to_numeric(rows.pop("model.heads"), errors="coerce")
    d_out = view.jobs[0].run.manifest()["d_out"]
    heads = (rows.depth.astype(float) * in_a_layer.fillna(d_out)).fillna(in_a_layer)
    rows.insert(rows.columns.get_loc("depth") + 1, "heads", heads.astype("Int64"))
    return rows


def _by_target(title: str, errors: pd.DataFrame, x: str, label: str) -> Canvas:
    panels = list(split(errors, "target"))
    canvas = Canvas(title, len(panels), height=2.6, sharey=True)
    for axes, (name, rows) in zip(canvas.panels, panels, strict=True):
        for model, line in rows.groupby("model", sort=False):
            follows_x = ["depth"] if x == "heads" else []
            canvas.lines(axes, line, x, *follows_x, name=word("model", model), model=str(model))
        if rows[x].notna().any():
            log_ticks(axes, rows[x].dropna().astype(float))
        axes.set(xlabel=label)
        canvas.title(axes, name)
    canvas.panels[0].set(ylabel="relative RMSE")
    return canvas
