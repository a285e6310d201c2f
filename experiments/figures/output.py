"""Writes one figure where the user asks, with its data and its LaTeX beside it."""

from pathlib import Path

from ..errors import InputError
from ..system import files
from . import latex
from .exhibits import Exhibit, file_name
from .style import ONE_COLUMN, save
from .tables import to_csv

_PICTURES = (".pdf", ".png", ".svg")
_OTHER_PICTURES = (".eps", ".ps", ".jpg", ".jpeg", ".pgf", ".tif", ".tiff", ".webp")
_MARK = "% Written by uat-jax plot, which may replace this file and the others of its name.\n"


def paths(output: Path) -> dict[str, Path]:
    """The files to write, by their suffix. It refuses to replace any that `write` did not make."""
    suffix = output.suffix.lower()
    if suffix in _OTHER_PICTURES:
        raise InputError(f"{output} is in a format that plot does not write. Name a .pdf file.")
    if output.is_dir():
        raise InputError(f"{output} is a folder. Name a file, such as {output / 'figure.pdf'}.")
    stem = output.stem if suffix in (*_PICTURES, ".tex", ".csv") else output.name
    if part := latex.unreadable(stem):
        raise InputError(
            f"LaTeX cannot include {output.name!r}, because of the {part!r}. Choose another "
            f"name, such as {file_name(stem)}.pdf."
        )
    suffixes = ["pdf", "png", *(["svg"] if suffix == ".svg" else []), "csv", "tex"]
    by_suffix = {suffix: output.with_name(f"{stem}.{suffix}") for suffix in suffixes}
    tex = by_suffix["tex"]
    if not (tex.is_file() and tex.read_bytes().startswith(_MARK.strip().encode())):
        for path in filter(Path.exists, by_suffix.values()):
            raise InputError(
                f"{path} exists, and plot did not write it. Choose another output, or move it."
            )
    files.require_writable(output.parent)
    return by_suffix


def write(exhibit: Exhibit, output: Path) -> list[Path]:
    """Returns the files."""
    assert exhibit.figure is not None
    by_suffix = paths(output)
    pdf, is_wide = by_suffix["pdf"], exhibit.figure.get_figwidth() > ONE_COLUMN + 0.25
    text = latex.figure(file_name(pdf.stem), exhibit.caption, _for_latex(pdf), is_wide)
    files.write(by_suffix["tex"], _MARK + text)  # first, since it marks the others as ours
    files.write(by_suffix["csv"], to_csv(exhibit.table))
    save(exhibit.figure, pdf.parent, pdf.stem, [s for s in by_suffix if f".{s}" in _PICTURES])
    return list(by_suffix.values())


def _for_latex(pdf: Path) -> str:
    """The path as it was given, for a paper that is compiled in the same folder."""
    is_plain = not pdf.is_absolute() and not latex.unreadable(pdf.as_posix())
    return pdf.as_posix() if is_plain else pdf.name
