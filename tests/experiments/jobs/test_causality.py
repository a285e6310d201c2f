"""A model of the user's that reads later tokens must not be scored in a masked experiment."""

import pytest

from tests.commands import run

MIXERS = """
import jax
import jax.numpy as jnp
from uat_jax.attention.mixer import HeadedMixer, project
from uat_jax.maps import resolve_queries

class Careful(HeadedMixer):
    def __init__(self, d, heads, key_dim, value_dim, *, rngs):
        super().__init__(d, heads, value_dim, rngs=rngs)

    def seen(self, mu, t):
        return mu.until(t)

    def head_outputs(self, mu, x, t):
        x, t = resolve_queries(mu, x, t)
        if t is None:
            weights = jnp.tile(mu.probabilities, (len(x), 1))
        else:
            weights = jax.vmap(lambda s: self.seen(mu, s).probabilities)(t)
        return jnp.einsum("mn,nhv->mhv", weights, project(self.value, mu.points))

class Forgetful(Careful):
    def seen(self, mu, t):
        return mu
"""
IN_CONTEXT = "target=in_context", "data=regression"


@pytest.mark.parametrize(
    ("mixer", "arguments", "status"),
    [
        ("Forgetful", ("masked=true", *IN_CONTEXT), 2),
        ("Forgetful", ("masked=true",), 2),
        pytest.param("Forgetful", ("masked=false",), 0, marks=pytest.mark.slow),
        pytest.param("Careful", ("masked=true", *IN_CONTEXT), 0, marks=pytest.mark.slow),
    ],
)
def test_only_a_mixer_that_looks_ahead_is_refused(tmp_path, capsys, mixer, arguments, status):
    (tmp_path / "mine.py").write_text(MIXERS)
    model = "model=custom", f"model.mixer={tmp_path}/mine.py:{mixer}"
    run(tmp_path / "out", *model, *arguments, "error_figures=false", status=status)
    assert ("ignores the mask" in capsys.readouterr().err) == bool(status)
    assert any(tmp_path.glob("out/runs/*")) != bool(status)


@pytest.mark.slow
def test_a_finished_run_that_looks_ahead_is_refused_too(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(MIXERS)
    model = "model=custom", f"model.mixer={tmp_path}/mine.py:Forgetful", "masked=true"
    with monkeypatch.context() as patch:  # as in release 0.2.0
        patch.setattr("experiments.jobs.suitability.check_mask", lambda *_: None)
        run(tmp_path / "out", *model, "error_figures=false")
    run(tmp_path / "out", *model, "error_figures=false", status=2)
