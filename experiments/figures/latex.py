"""Tables and captions as LaTeX, for the packages booktabs and graphicx. All text stays text."""

import re
import textwrap
import unicodedata
from collections.abc import Iterator

import pandas as pd
from pylatexenc import latexencode

from .tables import for_a_page, numeric

_LINES_ON_A_PAGE = 36
_ONE_COLUMN_LETTERS, _CELL_LETTERS = 58, 28
_AT_MOST_A_LINE = r"\ifdim\width>\linewidth\linewidth\else\width\fi"

# pylatexenc's commands for other scripts need packages that a paper seldom loads.
_COMMANDS = {
    code: command
    for code, command in latexencode.get_builtin_uni2latex_dict().items()
    if code < 128 or "Α" <= chr(code) <= "ω" or command.startswith(r"\ensuremath")
}
_OVERRIDES = {
    "|": r"\textbar",
    "`": r"\textasciigrave",
    '"': r"\texttt{\char34}",
    "′": "'",
    "→": r"\ensuremath{\to}",
    "♯": r"\ensuremath{\sharp}",
    "ℝ": r"\ensuremath{\mathrm{I\!R}}",
    # After the end of a row, these two would be read as its options.
    "[": "{[}",
    "*": "{*}",
}
_ACCENTS = {"\u0307": "dot", "\u0304": "bar", "\u0302": "hat"}


def _decorated_letter(text: str, position: int) -> tuple[int, str] | None:
    """A rule for letters such as ρ̇, ẋ and ᵀ: the number of characters used, and their LaTeX."""
    letter, following = text[position], text[position + 1 : position + 2]
    if following in _ACCENTS:
        return 2, rf"\ensuremath{{\{_ACCENTS[following]}{{{escape(letter)}}}}}"
    parts = unicodedata.normalize("NFKD", letter)
    if letter >= "Ḁ" and parts[1:] in _ACCENTS:  # LaTeX knows the letters before this one.
        return 1, rf"\ensuremath{{\{_ACCENTS[parts[1]]}{{{escape(parts[0])}}}}}"
    if script := re.match("<(sub|super)>", unicodedata.decomposition(letter)):
        return 1, rf"\text{script[1]}script{{{escape(parts)}}}"
    return None


_ENCODER = latexencode.UnicodeToLatexEncoder(
    conversion_rules=[
        latexencode.UnicodeToLatexConversionRule(latexencode.RULE_CALLABLE, _decorated_letter),
        latexencode.UnicodeToLatexConversionRule(
            latexencode.RULE_DICT, _COMMANDS | str.maketrans(_OVERRIDES)
        ),
    ],
    unknown_char_warning=False,
)


def escape(text: str) -> str:
    """LaTeX that prints the text. Greek and mathematical signs work under pdflatex too."""
    one_line = " ".join(text.split())
    printable = "".join(letter for letter in one_line if unicodedata.category(letter) != "Cc")
    # Braces keep pairs such as -- from becoming one glyph.
    return re.sub(r"([-,'])(?=\1)", r"\1{}", _ENCODER.unicode_to_latex(printable))


def table(name: str, caption: str, rows: pd.DataFrame) -> str:
    """A float, or several if it is long. One that is wider than the page is scaled to fit."""
    shown, note = for_a_page(rows)
    is_numeric = [numeric(shown[column]) for column in shown]
    alignment = "".join("r" if number else "l" for number in is_numeric) or "l"
    widths = [max(map(len, [str(column), *shown[column]])) for column in shown]
    wide = sum(min(width, _CELL_LETTERS) + 2 for width in widths) > _ONE_COLUMN_LETTERS
    lines = [
        " & ".join(map(_cell, row, is_numeric)) + r" \\"
        for row in shown.itertuples(index=False, name=None)
    ]
    heading = _caption(f"{caption} {note}", f"tab:{name}")
    floats = []
    for start, stop in _pages(shown):
        body = [
            heading if start == 0 else r"\addtocounter{table}{-1}\caption{Continued.}",
            r"\smallskip\small",
            rf"\resizebox{{{_AT_MOST_A_LINE}}}{{!}}{{%",
            rf"\begin{{tabular}}{{{alignment}}}",
            r"\toprule",
            " & ".join(escape(str(column)) for column in shown) + r" \\",
            r"\midrule",
            *lines[start:stop],
            r"\bottomrule",
            r"\end{tabular}}",
        ]
        floats.append(_float("table*" if wide else "table", body))
    return "".join(floats)


def _pages(shown: pd.DataFrame) -> Iterator[tuple[int, int]]:
    """The range of rows in each float. A long cell takes several lines."""
    start, used = 0, 0
    for row, cells in enumerate(shown.itertuples(index=False)):
        lines = max([1, *(len(textwrap.wrap(cell, _CELL_LETTERS)) for cell in cells)])
        if used and used + lines > _LINES_ON_A_PAGE:
            yield start, row
            start, used = row, 0
        used += lines
    yield start, len(shown)


def unreadable(path: str) -> str | None:
    """The first part of a path that \\includegraphics takes for something else, if there is one."""
    found = re.search(r'["#$%\\{}\0-\x1f\x7f\ud800-\udfff]|\^\^|  |^[ ~|!]', path)
    return found[0] if found else None


def figure(name: str, caption: str, path: str, wide: bool) -> str:
    """A float for a PDF, which LaTeX looks for along its graphics path."""
    picture = rf"\resizebox{{{_AT_MOST_A_LINE}}}{{!}}{{\includegraphics{{{path}}}}}"
    return _float("figure*" if wide else "figure", [picture, _caption(caption, f"fig:{name}")])


def _float(kind: str, body: list[str]) -> str:
    return "\n".join([rf"\begin{{{kind}}}", r"\centering", *body, rf"\end{{{kind}}}", ""])


def _caption(text: str, label: str) -> str:
    return rf"\caption{{{escape(text)}}}\label{{{label}}}"


def _cell(text: str, is_numeric: bool) -> str:
    if is_numeric and text == "-":
        return "--"
    if is_numeric and text not in ("", "nan"):
        text = re.sub(r"[eE]([-+]?\d+)$", lambda power: rf"\times10^{{{int(power[1])}}}", text)
        return "$" + text.replace("inf", r"\infty") + "$"
    if len(text) > _CELL_LETTERS:
        return rf"\parbox[t]{{13em}}{{\raggedright {escape(text)}\strut}}"
    return escape(text)
