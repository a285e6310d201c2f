"""Writes a sweep's figures and tables."""

import hashlib
import re
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure

from .. import files
from .style import STYLE, save


class Exhibit(NamedTuple):
    """A table with its figure. A table that has no figure is printed.

    Attributes:
        text: A report to print before the table, and to save beside it as plain text.
        data: What to save beside the table as JSON.
    """

    name: str
    caption: str
    table: pd.DataFrame
    figure: Figure | None = None
    text: str | None = None
    data: Any = None


def publish(exhibits: Iterable[tuple[str, Exhibit]], folder: Path) -> tuple[list[Path], list[str]]:
    """Writes each variant's exhibit, and removes those of an earlier sweep.

    Returns the figures' paths and the tables to print. A generator draws in the figures' style.
    """
    drawn, written, paths, texts = {}, {}, [], []
    with mpl.rc_context(STYLE):
        for variant, (name, caption, table, figure, text, data) in exhibits:
            name += _suffix(variant)
            files.write(folder / "tables" / f"{name}.csv", table.to_csv(index=False))
            written[name] = caption
            if text is not None:
                files.write(folder / "tables" / f"{name}.txt", f"{text}\n")
                texts.append(text)
            if figure is None:
                texts.append(f"{textwrap.fill(caption, 100)}\n\n{_as_text(table)}")
            else:
                paths.append(save(figure, folder / "figures", name))
                drawn[name] = caption
            if data is not None:
                files.write_json(path := folder / "tables" / f"{name}.json", data)
                texts.append(f"as JSON: {path}")
    _replace_index(folder / "figures", drawn, ("pdf", "png"))
    _replace_index(folder / "tables", written, ("csv", "txt", "json"))
    return paths, texts


def _as_text(table: pd.DataFrame) -> str:
    table = table.dropna(axis=1, how="all").astype(object)
    cells = table.map(lambda v: "-" if pd.isna(v) else f"{v:.3g}" if isinstance(v, float) else v)
    return cells.to_string(index=False)


def _replace_index(folder: Path, captions: dict[str, str], suffixes: Sequence[str]) -> None:
    index = folder / "captions.json"
    for name in files.read_json(index).keys() - captions.keys() if index.exists() else ():
        for suffix in suffixes:
            (folder / f"{Path(name).name}.{suffix}").unlink(missing_ok=True)
    files.write_json(index, captions)


def _suffix(variant: str) -> str:
    slug = re.sub(r"[^\w.=+-]+", "_", variant.replace(", ", "-"))
    if len(slug) > 80 or slug != variant.replace(", ", "-"):  # Two variants may now look alike.
        slug = f"{slug[:80]}-{hashlib.sha256(variant.encode()).hexdigest()[:6]}"
    return f"-{slug}" if slug else ""
