"""What the JSON files of a run must hold, so that a damaged one is never taken for a result."""

from typing import Any, Literal, Self

from pydantic import BaseModel, model_validator

_NAMING_SETTINGS = ("seed", "target.name", "model.name", "data.name")


class Manifest(BaseModel):
    status: Literal["running", "finished", "failed"]
    settings: dict[str, Any]
    d: int
    d_out: int
    parameters: int
    typical_size: int
    seconds: float = 0

    @model_validator(mode="after")
    def _names_the_run(self) -> Self:
        if not all(key in self.settings for key in _NAMING_SETTINGS):
            raise ValueError("the settings are incomplete")
        return self


class _Row(BaseModel):
    n: Any
    metric: Any
    value: float | None
    contexts: Any
    method: Any


class Evaluation(BaseModel):
    settings: dict[str, Any]
    rows: list[_Row]
    tables: dict[str, Any] = {}

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if "eval.seed" not in self.settings:
            raise ValueError("the settings are incomplete")
        if not self.rows and "study.name" not in self.settings:  # A study may make only tables.
            raise ValueError("there are no rows")
        return self
