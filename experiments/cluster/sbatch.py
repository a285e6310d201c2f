"""The flags and the environment that `sbatch` gets.

`cluster.additional_parameters` wins over the other keys, and those over `SBATCH_` variables.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from ..settings.cluster import GPU_FLAGS, Cluster, asks_for_gpus

# By the flag's long name. None leaves a flag out, and hides the variable that would set it.
Flags = dict[str, bool | int | str | None]

_TASK_FLAGS = ("ntasks-per-node", "tasks-per-node", "ntasks", "ntasks-per-gpu")
# Ways to ask for one thing. Slurm refuses a job that has two of a group, or finds no node for it.
_ALTERNATIVES = (
    ("mem", "mem-per-cpu", "mem-per-gpu"),
    ("cpus-per-task", "cpus-per-gpu"),
    ("requeue", "no-requeue"),
    GPU_FLAGS,
    _TASK_FLAGS,
)
# What need not hold in `cluster.report_partition`.
_OF_THE_PARTITION = (
    *("partition", "qos", "constraint", "nodelist", "reservation", "gres", "gres-flags"),
    *(*GPU_FLAGS, "mem-per-gpu", "cpus-per-gpu", "gpu-bind", "gpu-freq"),
)
# Flags that submitit sets, or that would keep sbatch from returning.
_NEVER_FROM_A_VARIABLE = ("array", "output", "error", "open-mode", "signal", "wait")
# Every other variable is named after its flag, as SBATCH_JOB_NAME is.
_FLAG_OF_VARIABLE = {
    "SBATCH_ARRAY_INX": "array",
    "SBATCH_BURST_BUFFER": "bb",
    "SBATCH_CPU_FREQ_REQ": "cpu-freq",
    "SBATCH_MEM_PER_NODE": "mem",
    "SBATCH_REQ_SWITCH": "switches",
    "SBATCH_TIMELIMIT": "time",
    "SLURM_CLUSTERS": "clusters",
    "SLURM_HINT": "hint",
}
# submitit's clean_env would also hide how to reach Slurm, and the user's SBATCH_ defaults.
_OF_A_JOB = re.compile(r"(SLURMD?|SRUN|SUBMITIT)_(?!CONF$|CONF_SERVER$|JWT$|CLUSTERS$)")


def for_runs(cluster: Cluster) -> Flags:
    size: Flags = {"nodes": cluster.nodes, "ntasks-per-node": cluster.tasks_per_node}
    return _overridden(_from_keys(cluster) | size, cluster.flags)


def for_report(cluster: Cluster) -> Flags:
    """The report is one task, which needs no GPU."""
    given = {flag: value for flag, value in cluster.flags.items() if flag not in _TASK_FLAGS}
    one_task: Flags = {"nodes": 1, "ntasks-per-node": 1}
    if cluster.report_partition:
        given = {flag: value for flag, value in given.items() if flag not in _OF_THE_PARTITION}
        place = dict.fromkeys(_OF_THE_PARTITION) | {"partition": cluster.report_partition}
        return _overridden(_from_keys(cluster), given) | one_task | place
    flags = _overridden(_from_keys(cluster), given) | one_task
    # A GPU partition may never start a job that asks for none. A type, as in h100:4, stays.
    return flags | {f: re.sub(r"\d+$", "1", str(flags[f])) for f in GPU_FLAGS if flags.get(f)}


@contextmanager
def environment(flags: Flags) -> Iterator[None]:
    """Hides the variables that would override `flags`, and those of a job that submits."""
    decided = {*flags, *_NEVER_FROM_A_VARIABLE}
    decided |= {_subject(flag, value) for flag, value in flags.items() if value is not None}

    def interferes(name: str) -> bool:
        if "SLURM_JOB_ID" in os.environ and _OF_A_JOB.match(name):
            return True
        if not (name.startswith("SBATCH_") or name in _FLAG_OF_VARIABLE):
            return False
        flag = _FLAG_OF_VARIABLE.get(name, name.removeprefix("SBATCH_").lower().replace("_", "-"))
        return flag in decided or _subject(flag, os.environ[name]) in decided

    hidden = {name: os.environ.pop(name) for name in list(filter(interferes, os.environ))}
    try:
        yield
    finally:
        os.environ.update(hidden)


def _from_keys(cluster: Cluster) -> Flags:
    keys = "partition", "account", "qos", "constraint", "exclude", "comment", "gres"
    flags = {key: getattr(cluster, key) for key in keys} | {
        "time": cluster.timeout_min,
        "cpus-per-task": cluster.cpus_per_task,
        "mem": cluster.mem_gb and f"{round(1024 * cluster.mem_gb)}M",
        "gpus-per-node": not asks_for_gpus("gres", cluster.gres) and cluster.gpus_per_node,
        "requeue": True,
    }
    return {flag: value for flag, value in flags.items() if value}


def _overridden(ours: Flags, given: dict[str, bool | int | str]) -> Flags:
    subjects = {_subject(*flag) for flag in given.items()}
    return {f: value for f, value in ours.items() if _subject(f, value) not in subjects} | given


def _subject(flag: str, value: object) -> str:
    """What a flag decides. Its alternatives give the same answer."""
    flag = "gpus" if asks_for_gpus(flag, value) else flag
    return next((" or ".join(group) for group in _ALTERNATIVES if flag in group), flag)
