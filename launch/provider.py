"""All that the supervisor needs from whatever creates TPUs."""

import dataclasses
import enum
from typing import Protocol

from configs.errors import Failure


class Phase(enum.Enum):
    ABSENT = "there is none"
    QUEUED = "waiting for capacity, which may take any time"
    BUSY = "being created, repaired or deleted"
    READY = "usable"
    LOST = "it exists, and will not be usable again"


@dataclasses.dataclass(frozen=True)
class Status:
    phase: Phase
    state: str  # In the provider's own words.
    is_ours: bool = False  # It was created for this run.
    error: Failure | None = None  # Why its creation failed.


class TpuProvider(Protocol):
    """One TPU. Methods raise UserError for what lasts, and Interrupted for what may pass."""

    def status(self) -> Status: ...

    def create(self) -> None:
        """Asks for the TPU, which need not be ready on return."""

    def delete(self) -> None:
        """Returns once the TPU is gone. Refuses one that is not ours."""
