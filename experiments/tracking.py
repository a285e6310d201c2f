"""Weights & Biases, as a view of the run folders. No failure of it stops a run."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from . import files
from .config import Config
from .errors import describe, warn
from .plan import Job, digest

# The most points of a curve that are sent. curve.csv has them all.
_POINTS = 500


class Tracker:
    """One wandb run, or nothing if `run` is None."""

    def __init__(self, run: Any, job: Job) -> None:
        self.run, self.job = run, job
        self._next_step = 0

    def curve(self, since: Callable[[int], pd.DataFrame]) -> None:
        """Logs the steps that have not been logged. `since(step)` gives the curve from there."""
        if self.run is None:
            return
        steps, rows = self.job.config.train.steps, since(self._next_step)
        self._next_step += len(rows)
        stride = -(-steps // _POINTS)
        with self._guarded():
            for row in rows[(steps - 1 - rows.step) % stride == 0].to_dict("records"):
                logged = {"train/rmse": row["rmse"], "train/rel_rmse": row["rel_rmse"]}
                self.run.log(logged, step=row["step"])

    def results(self) -> None:
        self.curve(lambda first: self.job.run.curve()[first:])
        if self.run is None:
            return
        rows = [row for found in self.job.findings for row in found["rows"]]
        with self._guarded():
            self.run.summary.update({f"{r['metric']}/n={r['n']}": r["value"] for r in rows})
            files.write(_receipt(self.job), "")

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            warn(f"wandb failed, and the run goes on without it. {describe(error)}")
            self.run = None


@contextmanager
def track(job: Job) -> Iterator[Tracker]:
    """A job's tracker. A run that was finished without wandb is sent from its files, once."""
    if job.config.logger.name == "none" or (job.done and _receipt(job).exists()):
        yield Tracker(None, job)
        return
    settings = job.config.model_dump(mode="json")
    with _wandb_run(job.config, job.run.path.name, "train", settings) as run:
        yield Tracker(run, job)


def log_report(config: Config, summary: pd.DataFrame, figures: Sequence[Path]) -> None:
    """Sends a sweep's table and figures, as a run of their own in its group."""
    if config.logger.name == "none":
        return
    with _wandb_run(config, f"{config.name}-report", "report", {"name": config.name}) as run:
        if run is not None:
            import wandb

            try:
                images = {f"figures/{path.stem}": wandb.Image(str(path)) for path in figures}
                run.log(images | {"summary": wandb.Table(dataframe=summary)})
            except Exception as error:
                warn(f"wandb did not take the figures. {describe(error)}")


def _receipt(job: Job) -> Path:
    name = f"{job.run.path.name}-{digest(*job.evaluations, job.config.logger)}"
    return job.config.folder / "wandb" / "sent" / name


@contextmanager
def _wandb_run(config: Config, name: str, job_type: str, settings: dict[str, Any]) -> Iterator[Any]:
    try:
        import wandb

        folder = config.folder
        folder.mkdir(parents=True, exist_ok=True)
        run = wandb.init(
            project=config.logger.project,
            entity=config.logger.entity,
            mode=config.logger.mode,
            dir=folder,
            group=config.name,
            name=name,
            job_type=job_type,
            config=settings,
            reinit="create_new",
            settings=wandb.Settings(silent=True, console="off"),
        )
    except Exception as error:
        warn(f"wandb did not start; try `wandb login` or logger.mode=offline. {describe(error)}")
        run = None
    exit_code = 1
    try:
        yield run
        exit_code = 0
    finally:
        try:
            if run is not None:
                run.finish(exit_code)
        except Exception as error:
            warn(f"wandb did not finish. {describe(error)}")
