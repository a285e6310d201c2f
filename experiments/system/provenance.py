"""What a run ran on."""

import platform
import subprocess
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from json import loads
from pathlib import Path
from typing import Any

import jax

_PACKAGES = "uat-jax jax jaxlib flax optax ott-jax hydra-core pot numpy scipy"

# Beside a copy of the package, it holds the commit that was copied.
COMMIT_FILE = "uat-jax-commit.json"


def provenance() -> dict[str, Any]:
    return {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "devices": [f"{device.platform}: {device.device_kind}" for device in jax.devices()],
        "commit": commit(),
        "versions": versions(),
    }


@cache
def versions() -> dict[str, str | None]:
    def version(name: str) -> str | None:
        try:
            return metadata.version(name)
        except metadata.PackageNotFoundError:
            return None

    return {"python": platform.python_version()} | {p: version(p) for p in _PACKAGES.split()}


@cache
def commit() -> str | None:
    """This package's commit, from its checkout or from the git URL that it was installed from."""
    root = Path(__file__).resolve().parents[2]
    try:
        if (root / COMMIT_FILE).exists():
            return loads((root / COMMIT_FILE).read_bytes())
        if (root / ".git").exists():
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            return subprocess.check_output(
                command, cwd=root, text=True, stderr=subprocess.DEVNULL, timeout=10
            ).strip()
        origin = loads(metadata.distribution("uat-jax").read_text("direct_url.json") or "{}")
    except (OSError, subprocess.SubprocessError, metadata.PackageNotFoundError):
        return None
    return origin.get("vcs_info", {}).get("commit_id")
