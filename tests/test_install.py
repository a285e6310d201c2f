"""The package as a user installs it, away from the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.commands import TINY
from tests.tiers import exhaustive

ROOT = Path(__file__).parents[1]
ONE_RUN = ["+exp=causal", *TINY, "refine=none", "study=none"]


def call(*command, cwd, **environment):
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | environment, text=True, capture_output=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


# An environment's Python, whose pip only keeps a list of what is installed.
PYTHON = """#!/bin/sh
cd "$UAT_JAX_VENV"
case "$*" in
  *" list "*) sed 's/$/==1.0/' packages ;;
  *" uninstall "*) for name; do grep -vx -e "$name" packages > kept; mv kept packages; done ;;
  *" install "*)
    [ -z "$OFFLINE" ] || exit 1
    echo "$*" >> installs
    case "$*" in
      *cuda12*) printf '%s\\n' jax-cuda12-plugin jax_cuda12_pjrt nvidia-cudnn-cu12 ;;
      *cuda*) printf '%s\\n' jax-cuda13-plugin jax_cuda13_pjrt nvidia-cudnn-cu13 ;;
      *tpu*) echo libtpu ;;
    esac >> packages ;;
esac
"""


def test_setup_keeps_one_accelerator_at_a_time(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "python").write_text(PYTHON)
    (tmp_path / "bin" / "python").chmod(0o755)
    (tmp_path / "packages").write_text("jax\n")

    def setup(*extras, **variables):
        variables |= {"UAT_JAX_VENV": str(tmp_path), "UAT_JAX_EXTRAS": ""}
        call(ROOT / "scripts" / "setup", *extras, cwd=tmp_path, **variables)
        return set((tmp_path / "packages").read_text().split()) - {"jax"}

    assert setup() == set()
    assert setup("cuda", "optuna") == {"jax-cuda13-plugin", "jax_cuda13_pjrt", "nvidia-cudnn-cu13"}
    cuda12 = {"jax-cuda12-plugin", "jax_cuda12_pjrt", "nvidia-cudnn-cu12"}
    assert setup("cuda12") == setup("cuda12") == setup() == cuda12
    *earlier, last = (tmp_path / "installs").read_text().splitlines()
    assert len(earlier) == 2
    assert last.endswith(".[optuna,cuda12]")
    with pytest.raises(AssertionError, match="the install failed"):
        setup("tpu", OFFLINE="yes")
    assert setup() == cuda12
    assert setup("tpu") == {"libtpu"}
    with pytest.raises(AssertionError, match="choose one of cuda and tpu"):
        setup("cuda", "tpu")


@pytest.mark.install
@pytest.mark.parametrize("origin", ["wheel", exhaustive("git")])
def test_both_commands_work_outside_the_checkout(origin, tmp_path):
    source, venv, work = tmp_path / "source", tmp_path / "venv", tmp_path / "work"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "outputs", "__pycache__"))
    pip = sys.executable, "-m", "pip"
    if origin == "wheel":
        call(*pip, "wheel", "--no-deps", source, cwd=tmp_path)
        (package,) = tmp_path.glob("*.whl")
    else:
        git = "git", "-c", "user.name=test", "-c", "user.email=test@example.com"
        for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]):
            call(*git, *arguments, cwd=source)
        package = f"git+{source.as_uri()}"
    call(sys.executable, "-m", "venv", "--without-pip", venv, cwd=tmp_path)
    python = venv / "bin" / "python"
    call(*pip, "--python", python, "install", "--no-deps", package, cwd=tmp_path)
    shutil.rmtree(source)
    # The dependencies are borrowed. A path in a .pth file does not bring the editable install.
    (packages,) = venv.glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    work.mkdir()
    assert "done in" in call(python, "-m", "experiments.run", *ONE_RUN, cwd=work)

    (work / "experiments").mkdir()
    (work / "experiments" / "__init__.py").write_text("raise ImportError('the own package')")
    output = call(venv / "bin" / "uat-jax", *ONE_RUN, cwd=work, PYTHONPATH=str(work))
    assert "skipped, already finished" in output
    code = "from uat_jax.integral import streaming; print(streaming.obstacle())"
    assert call(python, "-c", code, cwd=work).strip() == "None"
    (run,) = work.glob("outputs/causal/runs/*")
    code = f"import uat_jax_experiments as e; print(e.load({str(run)!r}).model.depth, e.__file__)"
    assert call(python, "-c", code, cwd=work).startswith(f"1 {packages}")
