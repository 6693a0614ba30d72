"""Declares a Config field together with its help text, limits and lifetime."""

import dataclasses
import enum
from typing import Any


class Scope(enum.Enum):
    MODEL = "fixed when the run starts"
    RUN = "remembered by the run; a flag changes it"
    CALL = "applies to this command only"


@dataclasses.dataclass(frozen=True)
class Option:
    help: str
    scope: Scope
    choices: tuple[str, ...] = ()  # For a string, or for each item of a list.
    minimum: float | None = None
    maximum: float | None = None


def option(
    default: Any,
    help: str,
    scope: Scope = Scope.RUN,
    *,
    choices: tuple[str, ...] = (),
    minimum: float | None = None,
    maximum: float | None = None,
) -> Any:
    """A dataclass field that is also a flag.

    Its type is bool, int, float, str, Size or tuple[str, ...] (a comma list, or `none`).
    """
    details = Option(help, scope, choices, minimum, maximum)
    return dataclasses.field(default=default, metadata={"option": details})
