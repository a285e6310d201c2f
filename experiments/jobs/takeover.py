"""What a run can take from its unfinished twin under the first version of refinement."""

from collections.abc import Iterator
from contextlib import suppress

from ..errors import InputError
from ..migrations import is_first_refinement
from ..settings import identity
from ..settings.schema import Settings
from ..store.rundir import RunDir
from .job import Job


def take_over(job: Job) -> None:
    """Its first-order steps are the same as today's. Its refinement is not, so the user decides."""
    for twin, steps in _twins(job):
        if twin.refinement_checkpoints.last_step():
            print(
                f"note: an earlier release left {twin.path.name} unfinished. To go on from its "
                f"best weights, set train.init={twin.path} refine.first_order=false."
            )
        elif steps == job.config.train.steps:
            with suppress(InputError):  # A damaged one only costs training again.
                job.run.checkpoints.adopt(twin.checkpoints)


def _twins(job: Job) -> Iterator[tuple[RunDir, int]]:
    """Each with its `train.steps`, which a run without first-order training has set to 0."""
    path = job.run.path
    for other in map(RunDir, path.parent.glob(f"{path.name.rpartition('-')[0]}-*")):
        with suppress(InputError):
            settings = other.manifest().get("settings", {})
            is_stranded = is_first_refinement(settings) and not other.finished
            if is_stranded and _problem_and_model(settings) == _problem_and_model(job.settings):
                yield other, settings["train.steps"]


def _problem_and_model(settings: Settings) -> str:
    return identity.run_name(identity.unrefined(settings) | {"train.steps": 0})
