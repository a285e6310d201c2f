"""The objects themselves: a context's images, its way through the layers, and attention."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import Field

from uat_jax import Measure, MeasureAttention, MeasureTransformer
from uat_jax.analysis.inside import attention_weights, influence, through_layers

from ..figures import Exhibit, objects
from ..jobs.plan import Job
from ..store.view import View
from ..system.compilation import jit
from .base import Findings, Study, Table, finite, model_answers, questions, target_answers

_MOST_ATTENDING = 64  # atoms in a drawn pattern
_MOST_HEADS = 4


@dataclass(frozen=True)
class Objects(Study):
    """Shows the first `contexts` unseen contexts, of the largest evaluated size up to `tokens`."""

    contexts: Annotated[int, Field(gt=0, le=4)]
    tokens: Annotated[int, Field(gt=0, le=4096)]

    shown = ()

    def measure(self, job: Job, params: Any) -> Findings:
        mu = _unseen(job, self.tokens, self.contexts)
        batch = questions(job, mu)
        images: dict[str, Any] = {"x": mu.points, "target": target_answers(job, batch)}
        images["model"] = model_answers(job, params, batch)
        tables = {
            "images": [
                {"context": c} | row
                for c in range(len(mu.points))
                for row in _atoms(_one(mu, c), {name: y[c] for name, y in images.items()})
            ]
        }
        if isinstance(job.learner.model(job.learner.shapes), MeasureTransformer):
            tables["layers"] = _layers(job, params, _one(mu, 0))
            small = _one(_unseen(job, min(job.typical_size, _MOST_ATTENDING), 1), 0)
            if small.n <= _MOST_ATTENDING:
                tables["attention"] = _attention(job, params, small)
        return Findings([], tables)

    def exhibits(self, view: View) -> Iterator[Exhibit]:
        job = min(view.jobs, key=lambda job: job.config.seed)
        first, depth = View([job], view.variant), job.config.model.get("depth")
        model = job.config.model["name"] + f" of depth {depth}" * (depth is not None)
        mask = "causal" if job.config.masked else "unmasked"
        title = f"{job.target_label} ({mask}; {job.config.data['name']} data; {model})"
        draw = {"images": objects.images, "layers": objects.layers, "attention": objects.attention}
        for name, figure in draw.items():
            if first.having(name).jobs:
                table = first.table(name).drop(columns=["run", "model", "depth", "seed"])
                yield figure(title, table, f"One seed, {job.config.seed}.")


def _unseen(job: Job, tokens: int, count: int) -> Measure:
    exams = sorted(job.exams, key=lambda exam: exam.n)
    exam = next((exam for exam in exams[::-1] if exam.n <= tokens), exams[0])
    return jax.tree.map(lambda leaf: np.asarray(leaf)[:count], exam.atoms.mu)


def _one(batch: Measure, index: int) -> Measure:
    return jax.tree.map(lambda leaf: leaf[index], batch)


def _atoms(mu: Measure, vectors: dict[str, Any]) -> Table:
    """A row for each atom that has mass, with the first two coordinates of each vector."""
    shares = np.asarray(mu.weights) / np.sum(mu.weights)
    return [
        {"atom": i, "weight": shares[i], "time": None if mu.times is None else mu.times[i]}
        | {f"{name}_{c}": v for name, y in vectors.items() for c, v in enumerate(y[i, :2])}
        for i in np.flatnonzero(shares)
    ]


def _compiled(job: Job, function: Any) -> Any:
    def make() -> Any:
        return jit(lambda params, mu: function(job.learner.model(params), mu))

    return job.shared.once(make, function.__name__, id(job.learner))


def _read_out(model: MeasureTransformer, mu: Measure) -> Array:
    return jnp.stack([model.head(layer.points) for layer in through_layers(model, mu)])


def _layers(job: Job, params: Any, mu: Measure) -> Table:
    outputs = np.asarray(_compiled(job, _read_out)(params, mu))
    return [
        {"layer": layer} | row
        for layer, y in enumerate(outputs)
        for row in _atoms(mu, {"x": mu.points, "y": y})
    ]


def _patterns(model: MeasureTransformer, mu: Measure) -> list[dict[str, Array]]:
    found = []
    for block, layer in zip(model.blocks, through_layers(model, mu)[:-1], strict=True):
        inputs, mixer = layer.replace(points=block.attention_norm(layer.points)), block.attention
        if type(mixer) is MeasureAttention:
            found.append({"weight": attention_weights(mixer, inputs)[:_MOST_HEADS]})
        else:
            found.append({"influence": influence(mixer.displacement, inputs)[None]})
    return found


def _attention(job: Job, params: Any, mu: Measure) -> Table:
    model: Any = job.learner.model(job.learner.shapes)
    rank = np.arange(mu.n) if "order" in model.breaks else mu.points[:, 0]
    order = np.lexsort([rank] if mu.times is None else [rank, mu.times])
    order = order[np.asarray(mu.weights)[order] > 0]
    by = (
        "time"
        if mu.times is not None
        else "position"
        if "order" in model.breaks
        else "their first coordinate"
    )
    return [
        {"layer": layer, "head": head + 1, "i": i, "j": j, "by": by, "of": kind, "value": value}
        for layer, found in enumerate(_compiled(job, _patterns)(params, mu), 1)
        for kind, heads in found.items()
        for (head, i, j), value in np.ndenumerate(
            finite(np.asarray(heads)[:, order][:, :, order], "attention")
        )
    ]
