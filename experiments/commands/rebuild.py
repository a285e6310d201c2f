"""`uat-jax report`: the table and figures of any run folders. It runs none of the user's code."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from ..errors import InputError, describe, warn
from ..jobs.plan import Job, Shared
from ..reporting.report import report, write_results
from ..settings import identity, sweep
from ..settings.components import GROUPS
from ..settings.config import OFF, Config, Select, flatten, require_selectable
from ..settings.schema import parse
from ..store import results, status
from ..store.rundir import RunDir
from ..system import files

# These describe an evaluation, and are no settings.
_UNSET = ("eval.held_out", "study.source", *identity.KEYS)


class StoredJob(Job):
    """A job as its folder describes it. It has no problem, so it can only be reported on."""

    def __init__(
        self,
        config: Config,
        shared: Shared,
        run: RunDir,
        manifest: Mapping[str, Any],
        evaluations: dict[str, dict[str, Any]],
    ) -> None:
        settings: dict[str, Any] = OFF | dict(manifest["settings"])
        cases: list[Any] = run.cases()
        own = [group for group in GROUPS if f"{group}.source" in settings]
        vars(self).update(
            code={group: _Named(settings[f"{group}.function"]) for group in own},
            config=config,
            shared=shared,
            cases=cases or [config.case],
            asked=[],
            run=run,
            settings=settings,
            evaluations={name: found["settings"] for name, found in evaluations.items()},
            findings=list(evaluations.values()),
            d=manifest["d"],
            typical_size=manifest["typical_size"],
        )

    @property
    def done(self) -> bool:
        return self.validation is None or self.run.holds((), self.validation)


class _Named(NamedTuple):
    """What figures need of the user's code."""

    name: str

    @property
    def attribute(self) -> str:
        return ", ".join(part.rpartition(":")[2] for part in self.name.split(", "))


def rebuild(folders: Sequence[Path], output_dir: Path | None, select: Select, figures: bool) -> int:
    """Writes to `output_dir`, or else into the one sweep's folder that is given."""
    paths = list(dict.fromkeys(run for folder in folders for run in _runs_in(folder)))
    if output_dir is None and (len(folders) > 1 or not (folders[0] / "runs").is_dir()):
        raise InputError("These are not one sweep's output_dir. Name a place with --output-dir.")
    output_dir = (output_dir or folders[0]).expanduser()
    files.require_writable(output_dir)
    runs = results.read_runs(paths)
    if select.keys:
        known = {key for _, manifest, _ in runs for key in manifest["settings"]}
        sweep.require_settings(select.keys, {*known, *flatten(sweep.expand([])[0].model_dump())})
        require_selectable(select.keys)
    if not figures:
        write_results(output_dir, runs)
        print(f"results: {output_dir / 'results.csv'}")
        return 0
    if not select.keys and any((run.path / "validations").is_dir() for run, *_ in runs):
        warn("these runs come from a selection, and all are shown. To choose, add --select KEY.")
    defaults, shared, jobs = sweep.expand([])[0].model_dump(mode="json"), Shared(), []
    own = {"select": select, "logger": defaults["logger"], "cluster": defaults["cluster"]}
    for run, manifest, evaluations in runs:
        if not evaluations:
            reason = manifest.get("error") or "It has not been trained and evaluated to the end."
            warn(f"{run.path} is left out. {reason}")
            continue
        try:
            settings = _merged(defaults, run.config()) | own
            jobs += list(_jobs(settings, shared, run, manifest, evaluations))
        except (InputError, OSError, KeyError, AttributeError, yaml.YAMLError) as error:
            warn(f"the figures leave {run.path} out. {describe(error)}")
    if not any(job.done for job in jobs):
        remedy = "Run the sweep with select.keys" if jobs else "Finish the sweep"
        raise InputError(f"No run here has the results to report on. {remedy} first.")
    _warn_of_corrections(jobs)
    report(output_dir, jobs, runs)
    return 0


def _runs_in(folder: Path) -> list[Path]:
    """A run's folder, a folder of runs, or an output_dir."""
    if (folder / "manifest.json").exists():
        return [folder]
    for parent in (folder / "runs", folder):
        if any(parent.glob("*/manifest.json")):
            return sorted(path for path in parent.iterdir() if path.is_dir())
    if status.trained_nothing(folder):
        raise InputError(
            f"The experiment in {folder} trains nothing, so it has no runs to report on. Repeat "
            "its command to write its tables and figures again."
        )
    raise InputError(f"{folder} holds no runs. Pass an output_dir, or folders from its runs/.")


def _merged(defaults: dict[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
    """An older release stored no value for the settings that came after it."""
    sections = {name: defaults[name] | stored[name] for name in ("train", "budget")}
    return defaults | stored | sections


def _jobs(
    settings: dict[str, Any],
    shared: Shared,
    run: RunDir,
    manifest: Mapping[str, Any],
    evaluations: dict[str, dict[str, Any]],
) -> Iterator[Job]:
    """One for each study's evaluation, and for each standard one that no study goes with."""
    studies = {n: found for n, found in evaluations.items() if "study.name" in found["settings"]}
    for name, standard in evaluations.items():
        if name in studies:
            continue
        beside = [
            {n: found}
            for n, found in studies.items()
            if _eval_settings(standard) == _eval_settings(found)
        ]
        for study in beside or [{}]:
            asked = _nested([*({name: standard} | study).values()][-1]["settings"])
            if not str(asked.get("study", {}).get("_target_")).startswith("experiments."):
                if study:
                    warn(f"{run.path.name}: to draw your own study, repeat its command.")
                asked["study"] = {"name": "none", "_target_": "experiments.studies.Study"}
            config = parse(Config, settings | asked, "")
            yield StoredJob(config, shared, run, manifest, {name: standard} | study)


def _eval_settings(evaluation: Mapping[str, Any]) -> dict[str, Any]:
    settings = identity.without(evaluation["settings"])
    return {key: value for key, value in settings.items() if key.startswith("eval.")}


def _warn_of_corrections(jobs: Sequence[Job]) -> None:
    """Names the runs that hold only a result which this release would measure differently."""
    outdated = {
        job.run.path.name
        for job in jobs
        if identity.of(job.all_settings) < (identity.of_errors(job.config.eval), job.study.version)
    }
    if outdated:
        warn(
            f"{len(outdated)} of these runs, such as {min(outdated)}, were evaluated before a "
            "metric was corrected. Repeat their command: it evaluates them again without training."
        )


def _nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key in flat.keys() - set(_UNSET):
        *sections, last = key.split(".")
        section = nested
        for name in sections:
            section = section.setdefault(name, {})
        section[last] = flat[key]
    return nested
