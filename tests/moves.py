"""Stands in for Gauss–Newton's steps."""

import numpy as np

from uat_jax.refinement.stepper import Moved, Stepper


def move_to(monkeypatch, destination):
    """Each move then ends at `destination(position)`."""

    def moved(move):
        state = move.state._replace(position=destination(move.state.position))
        return Moved(state, np.zeros(move.batches.y.shape[:2]))

    monkeypatch.setattr(Stepper, "advance", lambda _, moves, lanes=1: list(map(moved, moves)))
