"""How every figure looks, and how it is saved."""

import io
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from .. import files

TWO_COLUMNS = 6.75  # inches

STYLE: dict[Any, Any] = {
    "font.family": "serif",
    "font.serif": ["STIXGeneral", "DejaVu Serif"],
    "mathtext.fontset": "stix",
    "font.size": 9,
    "axes.titlesize": 9,
    "figure.titlesize": 10,
    "legend.fontsize": 8.5,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.linewidth": 0.6,
    "grid.color": "0.9",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.3,
    "lines.markersize": 3.5,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "text.usetex": False,
}


def literal(text: str) -> str:
    """The user's text, kept from being read as mathematics."""
    return text.replace("$", r"\$")


def save(figure: Figure, folder: Path, name: str) -> Path:
    """Writes the PDF and the PNG, and returns the PNG's path."""
    # Without a date, the same table gives the same file.
    for suffix, metadata in (("pdf", {"CreationDate": None}), ("png", {})):
        buffer = io.BytesIO()
        figure.savefig(buffer, format=suffix, dpi=200, metadata=metadata)
        files.write(folder / f"{name}.{suffix}", buffer.getvalue())
    return folder / f"{name}.png"
