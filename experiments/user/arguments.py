"""The arguments of a component that name the user's files, such as `model.kernel`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from .function import UserFunction
from .mask import UserMask


class UserFiles:
    """Every argument of a component that is annotated as a `UserFunction` or a `UserMask`.

    In the settings it is text. The component gets what was read, and never opens a file itself.

    Attributes:
        parts: What was read, by argument.
        name, attribute: Their names, without folders.
    """

    def __init__(
        self, group: str, component: Mapping[str, Any], hints: Mapping[str, Any], saved: Path | None
    ) -> None:
        self.parts: dict[str, UserFunction | UserMask] = {}
        for key, hint in hints.items():
            where = f"{group}.{key}", component[key], saved and saved / key
            is_mask = UserMask in get_args(hint)
            self.parts[key] = (
                UserMask(*where, n=component["n"]) if is_mask else UserFunction(*where)
            )
        self.name = ", ".join(part.name for part in self.parts.values())
        self.attribute = ", ".join(part.attribute for part in self.parts.values())

    @property
    def files(self) -> dict[str, bytes]:
        """All of their files, each argument's in a folder of its name."""
        return {
            f"{key}/{name}": content
            for key, part in self.parts.items()
            for name, content in part.files.items()
        }

    @staticmethod
    def reads(hint: Any) -> bool:
        """Whether an argument's type is `UserFunction | None` or `UserMask | None`."""
        return any(kind is UserFunction or kind is UserMask for kind in get_args(hint))


UserCode = UserFunction | UserFiles


def functions(code: UserCode) -> list[UserFunction]:
    """The functions among a component's code, which may import more when they are called."""
    parts = code.parts.values() if isinstance(code, UserFiles) else [code]
    return [part for part in parts if isinstance(part, UserFunction)]
