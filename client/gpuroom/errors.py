"""The exceptions of the Python API."""

from typing import Literal

from gpuroom_core.errors import GpuroomError

__all__ = ["GpuroomError", "NoRoom"]


class NoRoom(GpuroomError):
    """No GPU fits the request. `reasons` says why, GPU by GPU. Waiting helps only if `code` is `no_room`."""

    def __init__(self, code: Literal["no_room", "never_fits", "unknown_node"], reasons: list[str]) -> None:
        super().__init__(code, reasons)
        self.code, self.reasons = code, reasons

    def __str__(self) -> str:
        return "\n  ".join(self.reasons)
