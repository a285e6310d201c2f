"""The keys under `cluster`. Slurm's have the names that Hydra's submitit launcher gives them."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, NonNegativeInt, PositiveFloat, PositiveInt

from ..errors import InputError
from .schema import STRICT

# A line break would end an #SBATCH comment, and the shell would run what follows.
Line = Annotated[str, Field(pattern=r"^[^\n\r\\]*$")]
Flag = Annotated[str, Field(pattern=r"^[a-z][a-z_-]*$")]

_LOCAL = {"n_jobs", "processes", "process_id"}
_COMMON = {"name", "coordinator", "stack"}

GPU_FLAGS = ("gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket")
# Flags of sbatch with which the jobs could not run, save in time or be followed.
_RESERVED = {
    "array": "Set cluster.array_parallelism or cluster.runs_per_job.",
    "signal": "Set cluster.signal_delay_s.",
    "wait": "Set cluster.wait.",
    "test-only": "Add --dry-run.",
    "wrap": "Put shell lines in cluster.setup.",
    "parsable": "Leave it out.",
    "quiet": "Leave it out.",
}


def asks_for_gpus(flag: str, value: object) -> bool:
    return flag in GPU_FLAGS or (flag == "gres" and "gpu" in str(value))


class Cluster(BaseModel):
    model_config = STRICT

    name: Literal["local", "slurm"]
    n_jobs: PositiveInt | Literal["auto"] = 1
    stack: PositiveInt | Literal["auto"] = "auto"
    coordinator: Annotated[str, Field(pattern=r"^(auto|\S+:\d+)$")] | None = None
    processes: PositiveInt | None = None
    process_id: NonNegativeInt | None = None

    partition: Line | None = None
    report_partition: Line | None = None
    account: Line | None = None
    qos: Line | None = None
    constraint: Line | None = None
    exclude: Line | None = None
    gres: Line | None = None
    comment: Line | None = None
    timeout_min: PositiveInt = 240
    nodes: PositiveInt = 1
    tasks_per_node: PositiveInt = 1
    cpus_per_task: PositiveInt = 2
    gpus_per_node: NonNegativeInt = 0
    mem_gb: PositiveFloat | None = 8
    array_parallelism: PositiveInt = 256
    runs_per_job: PositiveInt = 1
    signal_delay_s: PositiveInt = 120
    max_num_timeout: NonNegativeInt = 20
    setup: tuple[str, ...] = ()
    additional_parameters: dict[Flag, bool | int | Line] = {}
    wait: bool = True

    @property
    def flags(self) -> dict[str, bool | int | str]:
        """The `additional_parameters` that are set, as sbatch spells them."""
        given = self.additional_parameters.items()
        return {k.replace("_", "-"): v for k, v in given if v is not False and v != ""}

    @property
    def wants_gpus(self) -> bool:
        flags = {"gres": self.gres} | self.flags
        return self.gpus_per_node > 0 or any(asks_for_gpus(*flag) for flag in flags.items())

    def stacks_on(self, backend: str) -> bool:
        """Whether small runs, starts and searches go as one program. A CPU gains nothing by it."""
        return backend != "cpu" if self.stack == "auto" else self.stack > 1

    def check(self) -> None:
        """Refuses settings that would be ignored, or that contradict each other."""
        for key in self.model_dump(exclude_defaults=True).keys() - _COMMON:
            if (needs := "local" if key in _LOCAL else "slurm") != self.name:
                raise InputError(f"cluster.{key} has no effect here. It needs cluster={needs}.")
        if self.name == "slurm":
            self._check_slurm()
        elif self.coordinator and self.n_jobs not in (1, "auto"):
            raise InputError("Processes that share a run take one at a time. Set cluster.n_jobs=1.")
        elif self.coordinator in (None, "auto"):
            if (self.processes, self.process_id) != (None, None):
                raise InputError("Several processes need cluster.coordinator=HOST:PORT.")
        elif self.process_id is None or self.process_id >= (self.processes or 0):
            raise InputError(
                "cluster.coordinator needs cluster.processes=N, and a cluster.process_id below N."
            )

    def _check_slurm(self) -> None:
        for flag in self.flags.keys() & _RESERVED:
            raise InputError(f"The sweep cannot run with sbatch's --{flag}. {_RESERVED[flag]}")
        if "," in str(self.flags.get("job-name")):
            raise InputError("squeue cannot find a job whose name has a comma. Change job-name.")
        if self.signal_delay_s + 60 > 60 * self.timeout_min:  # Slurm may signal a minute early.
            raise InputError(
                "The job would be asked to stop as it starts. Raise cluster.timeout_min, or lower "
                "cluster.signal_delay_s."
            )
        if self.tasks_per_node > 1 and self.gpus_per_node not in (0, self.tasks_per_node):
            raise InputError(
                "A task takes one GPU, or all. Set cluster.tasks_per_node to 1 or to "
                f"{self.gpus_per_node}."
            )
        if self.coordinator == "auto":
            raise InputError("Slurm names the coordinator. Leave cluster.coordinator out.")
