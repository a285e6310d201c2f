"""The end of a sweep: results.csv, the sweep's own summary, its printed table and its figures."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import pandas as pd

from . import files, results
from .config import canonical
from .figures import Comparison, draw
from .plan import Job
from .tracking import log_report

# These follow from other settings, and would only lengthen a label.
_DERIVED = ("target.source", "data.source", "model.source", "optimizer.source", "data.contents")


def report(output_dir: Path, jobs: Sequence[Job]) -> None:
    """Reports on the jobs of one folder. Those that failed have no rows."""
    finished = [job for job in jobs if job.done]
    output_dir.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(output_dir / ".lock"):  # Another sweep may share the folder.
        everything = results.every_finished_run(output_dir)
        files.write(output_dir / "results.csv", everything.to_csv(index=False))
        summary = results.over_seeds(_table(finished))
        files.write(output_dir / "summary.csv", summary.to_csv(index=False))
        comparisons = list(_comparisons(finished))
        figures = draw(comparisons, output_dir / "figures")
    for comparison in comparisons:
        print(f"\n{_printed(comparison)}")
    print(f"\nresults: {output_dir / 'results.csv'}")
    if figures:
        print(f"figures: {figures[0]}, and the others beside it", flush=True)
        log_report(jobs[0].config, summary, figures)


def _settings(job: Job) -> dict[str, Any]:
    return job.settings | job.eval_settings


def _table(jobs: Sequence[Job]) -> pd.DataFrame:
    return results.table(
        [
            (job.run.path.name, _settings(job), job.run.evaluations()[job.evaluation]["rows"])
            for job in jobs
        ]
    )


def _groups(jobs: Sequence[Job], model: bool) -> Iterator[tuple[str, list[Job]]]:
    """The jobs by their model's settings, or by all the others; never by seed or depth.

    Each group comes with the settings that tell it from the other groups.
    """
    groups: dict[str, tuple[dict[str, Any], list[Job]]] = {}
    for job in jobs:
        settings = {
            key: value
            for key, value in _settings(job).items()
            if key.startswith("model.") == model and key not in ("seed", "model.depth")
        }
        groups.setdefault(canonical(settings), (settings, []))[1].append(job)
    for settings, members in groups.values():
        parts = []
        for key in results.varying(other for other, _ in groups.values()):
            name = f"{key.partition('.')[0]}.name"
            # A setting that merely comes with the name is told by the name.
            peers = [other for other, _ in groups.values() if other.get(name) == settings.get(name)]
            telling = key == name or key in results.varying(peers)
            if telling and key in settings and key not in _DERIVED:
                parts.append(f"{key.removesuffix('.name')}={results.as_text(settings[key])}")
        yield ", ".join(parts), members


def _comparisons(jobs: Sequence[Job]) -> Iterator[Comparison]:
    """One comparison for each setting of the sweep and each deep model, with its baselines."""
    for variant, members in _groups(jobs, model=False):
        deep = [job for job in members if "depth" in job.config.model]
        shallow = [job for job in members if "depth" not in job.config.model]
        baselines = [
            (", ".join(filter(None, [name, label])), group)
            for name in dict.fromkeys(job.config.model["name"] for job in shallow)
            for label, group in _groups(
                [j for j in shallow if j.config.model["name"] == name], True
            )
        ]
        for model, group in list(_groups(deep, model=True)) or [("", [])]:
            series = [(group[0].config.model["name"], group)] if group else []
            series += baselines
            job = members[0]
            code = job.problem.code.get("target")
            label = job.config.target.get("label")
            yield Comparison(
                variant=", ".join(filter(None, [variant, model])),
                target=str(label or (code.attribute if code else job.config.target["name"])),
                masked=job.config.masked,
                data=job.config.data["name"],
                d=job.problem.d,
                queries=job.config.eval.queries,
                typical_size=job.typical_size,
                errors=pd.concat(
                    [results.over_seeds(_table(g)).assign(model=name) for name, g in series]
                ),
                curves=pd.concat([_curves(g).assign(model=name) for name, g in series]),
            )


def _curves(jobs: Sequence[Job]) -> pd.DataFrame:
    """The training curves over the seeds, in at most 100 windows of steps."""
    curves = []
    for job in jobs:
        curve = job.run.curve()
        windows = curve.groupby(curve.index // -(-len(curve) // 100))
        smooth = pd.DataFrame({"step": windows.step.max() + 1, "value": windows.rel_rmse.median()})
        curves.append(smooth.assign(depth=job.config.model.get("depth"), method=""))
    return results.over_seeds(pd.concat(curves).astype({"depth": "Int64"}))


def _printed(comparison: Comparison) -> str:
    errors = comparison.errors
    sizes = np.unique(errors.n)
    shown = sizes[np.linspace(0, len(sizes) - 1, min(len(sizes), 7)).round().astype(int)]
    n = comparison.typical_size
    rows = []
    for (model, depth), one in errors.groupby(["model", "depth"], dropna=False, sort=False):
        cells = one.set_index(["metric", "n"])
        row = {"model": model, "depth": "" if pd.isna(depth) else depth, "seeds": one.seeds.min()}
        row |= {f"n={size}": cells["median"]["rel_rmse", size] for size in sorted({*shown, n})}
        rows.append(row | {m: cells["median"][m, n] for m in ("max_error", "w2_output")})
    method = errors.method[(errors.metric == "w2_output") & (errors.n == n)].max()
    title = ", ".join(filter(None, [comparison.title, comparison.variant]))
    return (
        f"{title}\nMedians over the seeds: rel_rmse at n tokens, then max_error and w2_output "
        f"({method}) at n={n}.\n\n"
    ) + pd.DataFrame(rows).to_string(index=False, float_format="{:.2e}".format, na_rep="-")
