"""A repeated command answers without JAX, unless something that it rests on has changed."""

import shutil

import numpy as np
import pytest

from tests.children import finish, start

SAY_IF_JAX = "import atexit, sys; atexit.register(lambda: print('JAX:', 'jax' in sys.modules))"


@pytest.mark.slow
def test_a_memo_serves_only_while_the_inputs_and_the_outputs_stand(tmp_path):
    data, folder = tmp_path / "latest" / "mine.npy", tmp_path / "out"
    for gain in "23":
        (tmp_path / gain).mkdir()
        np.save(tmp_path / gain / "mine.npy", np.random.default_rng(int(gain)).random((10, 8, 1)))
    data.parent.symlink_to("2")
    settings = "data=file", f"data.path={data}", "error_figures=false"

    def command(*options):
        cache = {"XDG_CACHE_HOME": str(tmp_path / "cache")}
        return finish(start(folder, *settings, *options, prelude=SAY_IF_JAX, **cache))[0]

    first, again = command(), command()
    assert "JAX: False" in again
    assert "of which 1 already finished" in again
    assert again.partition("\n\n")[2].replace("False", "True") == first.partition("\n\n")[2]

    listed = command("--dry-run")
    assert "JAX: False" in listed
    assert "1 finished" in listed

    (folder / "summary.csv").unlink()
    assert "JAX: True" in command()
    assert (folder / "summary.csv").exists()

    runs = shutil.move(folder / "runs", tmp_path / "aside")
    assert "0 finished" in command("--dry-run")
    shutil.move(runs, folder / "runs")
    data.parent.unlink()
    data.parent.symlink_to("3")
    assert "0 finished" in command("--dry-run")
