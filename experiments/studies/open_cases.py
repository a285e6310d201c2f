"""The second paper's open cases. Each is a case of `+exp=open_cases`."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from ..figures import Canvas, Exhibit
from ..figures.labels import seeds_note, series, word
from ..store.view import View
from .lp_error import LpError, measured, printable

# Each case's title, and the setting that it sweeps.
_CASES = {
    "layer_norm": ("LayerNorm", "model.layer_norm"),
    "relu": ("ReLU linear attention", "model.name"),
    "heads": ("several heads", "model.heads"),
    "experts": ("a mixture of experts", "model.experts"),
    "length": ("variable length", "data.min_tokens"),
    "causal": ("a causal mask", "masked"),
}


@dataclass(frozen=True)
class OpenCases(LpError):
    shown = ("masked", "model.", "data.min_tokens", "eval.sizes")

    def exhibits(self, view: View) -> Iterator[Exhibit]:
        present = dict.fromkeys(case for job in view.jobs for case in job.cases if case)
        cases = [case for case in _CASES | present if case in present]
        if not cases:
            yield from super().exhibits(view)
            return
        canvas, tables = Canvas(view.subject, len(cases), columns=3, height=2.5, sharey=True), []
        for axes, case in zip(canvas.panels, cases, strict=True):
            title, key = _CASES.get(case, (case, "model.name"))
            part, x = view.case(case), "n" if case == "length" else "depth"
            columns = [key, "parameters"]
            rows = part.metrics(*columns) if case == "length" else measured(part, *columns)
            rows = rows[rows.metric == "lp_error"].astype({"n": int})
            if key in rows:  # The cases share runs, so these come in no order.
                rows = rows.sort_values(key, key=_as_numbers, kind="stable")
            lines = {_label(label, line, key): line for label, line in series(rows, x)}
            # The panels share few labels, so each has its own shades and legend.
            canvas.colour_by_model(lines.items())
            for label, line in lines.items():
                canvas.lines(axes, line, x, name=label)
                columns = ["depth", "parameters", "n", "median", "min", "max", "seeds"]
                tables.append(line[columns].assign(case=case, setting=label))
            canvas.own_legend(axes)
            axes.set(xlabel="tokens $n$" if x == "n" else "depth $L$")
            canvas.title(axes, title)
        canvas.panels[0].set(ylabel=self.label)
        table = pd.concat(tables)
        canvas.panels[0].set_ylim(top=table["max"].max() * (10 if canvas.narrow else 2))  # legends
        table = table[["case", "setting", *table.columns.drop(["case", "setting"])]]
        note = f"{seeds_note(table)} Trained on up to {view.jobs[0].typical_size} tokens."
        caption = f"{view.subject}: lp_error in each open case, after equally many steps. {note}"
        yield Exhibit("open_cases", caption, table, canvas.finish(note))
        yield Exhibit(
            "open_cases_errors", caption, printable(table.rename(columns={"n": "tokens"}))
        )


def _label(difference: str, line: pd.DataFrame, key: str) -> str:
    """What tells a line from the others, or else its value of the case's setting."""
    only = word(key, line[key].iloc[0]) if key in line else ""
    return difference or only or word("model", line.model.iloc[0])


def _as_numbers(column: pd.Series) -> pd.Series:
    return pd.to_numeric(column, errors="coerce")
