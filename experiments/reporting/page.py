"""index.html: the figures and tables of several experiments, from their folders alone."""

import hashlib
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd

from ..errors import InputError
from ..figures.tables import for_a_page, numeric, read
from ..store.rundir import RunDir
from ..system import files, provenance

_RECORD = "reproduced.json"
_MARK = '<meta name="generator" content="uat-jax">'
_STYLE = """
body { font: 16px/1.45 system-ui, sans-serif; color: #1a1a1a; background: #fff;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem; }
h2 { border-top: 1px solid #bbb; margin-top: 3rem; padding-top: 1rem; }
h3 { font-size: 1rem; margin: 2rem 0 0.4rem; overflow-wrap: anywhere; }
figure { margin: 0; }
img { width: 100%; max-width: 52rem; }
pre { background: #f3f3f3; padding: 0.6rem; white-space: pre-wrap; overflow-wrap: anywhere; }
dl { display: grid; grid-template-columns: max-content auto; gap: 0 1rem; font-size: 0.875rem; }
dt { color: #555; }
dd { margin: 0; overflow-wrap: anywhere; }
.table { overflow: auto; max-height: 36rem; }
table { border-collapse: collapse; font-size: 0.875rem; font-variant-numeric: tabular-nums; }
th, td { padding: 0.1rem 0.6rem; text-align: left; vertical-align: top; }
th { border-bottom: 1px solid #555; position: sticky; top: 0; background: #fff; }
tbody tr:nth-child(even) { background: #f6f6f6; }
.number { text-align: right; white-space: nowrap; }
.trouble { color: #a33000; font-weight: 600; }
summary { cursor: pointer; }
"""


def require_ours(folder: Path) -> None:
    path = folder / "index.html"
    if path.exists() and _MARK.encode() not in path.read_bytes():
        raise InputError(f"{path} is not a report of ours. Move it, or set another output_dir.")


def record(folder: Path, command: str, description: str, trouble: str | None) -> None:
    """Says which command made an experiment's tables, or why it has none to show."""
    content = {"command": command, "description": description, "trouble": trouble}
    content |= {"tables": _fingerprint(folder), "commit": provenance.commit()}
    files.write_json(folder / _RECORD, content | {"versions": provenance.versions()})


def write(folder: Path) -> None:
    """Reports on every experiment that `record` was told of in the folder."""
    records = {path.parent: _current(path) for path in sorted(folder.glob(f"*/{_RECORD}"))}
    contents = [
        f'<li><a href="#{quote(own.name)}">{escape(own.name)}</a>. {escape(found["description"])}'
        + (' <span class="trouble">No results.</span>' if found["trouble"] else "")
        + "</li>"
        for own, found in records.items()
    ]
    lines = [
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'{_MARK}\n<link rel="icon" href="data:,">\n<title>uat-jax: report</title>',
        f"<style>{_STYLE}</style>\n</head>\n<body>",
        "<h1>What transformers can approximate</h1>",
        "<nav><ul>",
        *contents,
        "</ul></nav>",
        *(line for own, found in records.items() for line in _section(own, found)),
        "</body>\n</html>\n",
    ]
    files.write(folder / "index.html", "\n".join(lines))


def _current(path: Path) -> dict[str, Any]:
    """A record, with its `results` as HTML or else its `trouble`. One must not stop the others."""
    found: dict[str, Any] = {"command": "", "description": ""}
    try:
        found |= files.read_json(path)
        if found["trouble"]:
            return found
        if found["tables"] == _fingerprint(path.parent):
            return found | {"results": list(_results(path.parent, found))}
        trouble = "Another command has changed this folder's tables."
    except (OSError, KeyError, ValueError, TypeError):
        trouble = "Some of its files are missing or damaged, or its jobs had not ended."
    return found | {"trouble": f"{trouble} Reproduce it again."}


def _fingerprint(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(folder.glob("tables/*.csv")):
        digest.update(path.name.encode() + path.read_bytes())
    return digest.hexdigest()


def _section(folder: Path, found: dict[str, Any]) -> Iterator[str]:
    yield f'<section id="{escape(folder.name)}">\n<h2>{escape(folder.name)}</h2>'
    yield f"<p>{escape(found['description'])}</p>"
    yield f"<pre><code>{escape(found['command'])}</code></pre>"
    yield from found.get("results") or [f'<p class="trouble">{escape(found["trouble"])}</p>']
    yield "</section>"


def _results(folder: Path, found: dict[str, Any]) -> Iterator[str]:
    facts = _provenance(folder, found).items()
    yield "<dl>" + "".join(f"<dt>{k}</dt><dd>{escape(v)}</dd>" for k, v in facts) + "</dl>"
    yield f"<p>Every run's rows: {_link(folder, 'results.csv', 'results.csv')}</p>"
    drawn = files.read_json(folder / "figures" / "captions.json")
    for name, caption in files.read_json(folder / "tables" / "captions.json").items():
        yield from _exhibit(folder, name, caption, name in drawn)


def _provenance(folder: Path, found: dict[str, Any]) -> dict[str, str]:
    """From the runs' own manifests, since an earlier command may have trained them."""
    names = dict.fromkeys(entry["run"] for entry in files.read_json(folder / "sweep.json"))
    runs = [RunDir(folder / "runs" / name).manifest() for name in names]

    def each(values: Any) -> str:
        return "; ".join(dict.fromkeys(str(value or "unknown") for value in values))

    def listed(versions: dict[str, str | None]) -> str:
        return ", ".join(f"{name} {version}" for name, version in versions.items() if version)

    facts = {}
    if runs:
        seeds = ", ".join(map(str, sorted({run["settings"]["seed"] for run in runs})))
        seconds = sum(run.get("seconds", 0) for run in runs)
        facts = {
            "runs": f"{len(runs)}, with the seeds {seeds}; {seconds:.0f} s of training",
            "started": min(run["started"] for run in runs),
            "devices": each(", ".join(dict.fromkeys(run["devices"])) for run in runs),
            "trained at commit": each(run["commit"] for run in runs),
        }
    versions = each(listed(one["versions"]) for one in runs or [found])
    return facts | {"drawn at commit": each([found["commit"]]), "versions": versions}


def _exhibit(folder: Path, name: str, caption: str, drawn: bool) -> Iterator[str]:
    formats = {
        f"figures/{name}.pdf": "PDF, two columns",
        f"figures/one-column/{name}.pdf": "PDF, one column",
        f"figures/{name}.tex": "LaTeX figure",
        f"tables/{name}.csv": "CSV",
        f"tables/{name}.tex": "LaTeX table",
        f"tables/{name}.json": "JSON",
    }
    links = [
        _link(folder, path, text) for path, text in formats.items() if (folder / path).exists()
    ]
    table = read(folder / "tables" / f"{name}.csv")
    yield f"<h3>{escape(name)}</h3>"
    if drawn:
        picture = _address(folder, f"figures/{name}.png")
        yield f'<figure><img src="{picture}" alt="{escape(name)}">'
        yield f"<figcaption>{escape(caption)}</figcaption></figure>"
        yield f"<details><summary>Its table</summary>{_table(table)}</details>"
    else:
        yield f"<p>{escape(caption)}</p>\n{_table(table)}"
    if (text := folder / "tables" / f"{name}.txt").exists():
        yield f"<pre>{escape(text.read_text('utf-8'))}</pre>"
    yield f"<p>{' · '.join(links)}</p>"


def _table(table: pd.DataFrame) -> str:
    shown, note = for_a_page(table)
    kinds = [' class="number"' * numeric(shown[column]) for column in shown]

    def row(tag: str, cells: Any) -> str:
        pairs = zip(cells, kinds, strict=True)
        return "<tr>" + "".join(f"<{tag}{k}>{escape(str(c))}</{tag}>" for c, k in pairs) + "</tr>"

    body = "\n".join(row("td", cells) for cells in shown.itertuples(index=False, name=None))
    whole = f"<table><thead>{row('th', shown)}</thead>\n<tbody>{body}</tbody></table>"
    return f'<div class="table">{whole}</div>' + f"<p>{escape(note)}</p>" * bool(note)


def _address(folder: Path, path: str) -> str:
    return quote(f"{folder.name}/{path}")


def _link(folder: Path, path: str, text: str) -> str:
    return f'<a href="{_address(folder, path)}">{text}</a>'
