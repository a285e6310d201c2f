"""What earlier releases stored, in today's terms. Their files are never rewritten."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

# Training options that format 1 began without. Off, they stay out of a run's name.
OFF = {
    "append_time": False,
    "budget.factor": 1,
    "train.adversarial": False,
    "train.init": "random",
    "train.loss": "rmse",
    "train.parts": 1,
    "refine.name": "none",
}
# Keys that a stored run may hold, and that no command takes any more.
REMOVED = "refine.baseline_parameters", "refine.reference_parameters"
# Arguments that a constructor gained later. At their defaults they stay out of the settings.
ADDED_ARGUMENTS = {
    "uat_jax.transformer.MeasureTransformer": (
        *("mixer", "extra_mlps", "experts", "active_experts"),
        *("looped", "rope", "rope_scale"),
    ),
    "experiments.data.sources.file": ("label_columns", "equal_rows"),
    "experiments.labelled.InContext": ("rename_classes",),
    "experiments.models.family.<locals>.model": ("positions", "looped"),
}
# The classes that these studies had. An evaluation's name is a digest of that path, so it stays.
FORMER_STUDIES = {
    "connectivity": "experiments.studies.connectivity.Connectivity",
    "families": "experiments.studies.families.Families",
    "one_layer": "experiments.studies.one_layer.OneLayer",
    "open_cases": "experiments.studies.open_cases.OpenCases",
    "paths": "experiments.studies.paths.WidthAndDepth",
    "precision": "experiments.studies.precision.Precision",
    "symmetry": "experiments.studies.symmetry.Symmetry",
}


def read_orbax_checkpoint(path: Path) -> dict[str, Any]:
    """The arrays of a checkpoint of format 1, which is a folder in orbax's format."""
    import jax
    import numpy as np
    import orbax.checkpoint as ocp  # slow to import

    if (path / "default").exists():  # Release 0.2.0 kept a state of training in this subfolder.
        path = path / "default"
    entries = list(path.iterdir())
    if not (path / "manifest.ocdbt").exists():
        # Under a path with brackets, release 0.1.0 left the arrays in their first place.
        entries += path.glob("ocdbt.process_0/*")

    process = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=process, active_processes={process})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    # orbax takes [, ] and \ in a path for a pattern or a separator, so it reads through links.
    with (
        TemporaryDirectory(prefix="uat-jax-") as links,
        ocp.Checkpointer(handler, multiprocessing_options=alone) as checkpointer,
    ):
        for entry in entries:
            Path(links, entry.name).symlink_to(entry)
        arrays = checkpointer.restore(Path(links))

    # orbax notices a missing file, but not every changed byte.
    if "checksum" in arrays and "curve" in arrays:
        names = [*sorted(filter(str.isdigit, arrays), key=int), "curve"]
        digest = hashlib.sha256(b"".join(np.asarray(arrays[name]).tobytes() for name in names))
        if digest.digest() != arrays["checksum"].tobytes():
            raise ValueError("its arrays are not those that were saved")
    return arrays


def is_first_refinement(settings: Mapping[str, Any]) -> bool:
    """Whether a run was refined by the method of release 0.2.0, which had no version."""
    return settings.get("refine.name", "none") != "none" and "refine._version_" not in settings


def best_of_first_refinement(arrays: Mapping[str, Any], parameters: int) -> Any:
    """The best weights, as one vector, in a checkpoint of the first version of refinement.

    Its vectors were the position, the velocity, the round's origin and the best iterate.
    """
    leaves = (arrays[name] for name in sorted(filter(str.isdigit, arrays), key=int))
    return [leaf for leaf in leaves if leaf.shape == (parameters,) and leaf.dtype.kind == "f"][3]


def with_todays_names(evaluation: dict[str, Any]) -> dict[str, Any]:
    """The evaluation with each value under the name that its metric has today.

    Release 0.2.0 called a refined model's worst error in float64 `worst_error`, and that of the
    stored model `worst_float32_error`.
    """
    rows = evaluation["rows"]
    if any(row["metric"] == "worst_float32_error" for row in rows):
        names = {"worst_error": "worst_float64_error", "worst_float32_error": "worst_error"}
        rows = [row | {"metric": names.get(row["metric"], row["metric"])} for row in rows]
    return evaluation | {"rows": rows}


def with_defaults(stored: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """An older release stored no value for the settings that came after it."""
    sections = {name: defaults[name] | stored[name] for name in ("train", "budget")}
    sections["train"]["loss"] = stored["train"].get("loss", OFF["train.loss"])
    # The stored `figures` were those of one command, and may have been edited since.
    return defaults | stored | sections | {"figures": {}}
