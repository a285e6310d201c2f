"""The questions that open the report's sections."""

from experiments.reporting import page
from experiments.settings import composition


def test_every_experiment_has_a_question_and_the_users_come_last():
    assert set(page.QUESTIONS) == set(composition.options("exp"))
    parts = page.ordered(["a_mine", "check", "causal", "unmasked"])
    assert list(parts.values()) == [["unmasked", "causal"], ["check"], ["a_mine"]]
