"""Errors that are shown to the user as a message, without a traceback."""

EXIT_NO_ROOM = 4


class GpuroomError(Exception):
    """An error that the user can fix. The message names the cause and the fix."""

    code: str | None = None  # lets programs distinguish the causes

    def __reduce__(self) -> tuple[object, ...]:
        # By default, unpickling calls __init__ with `args`. If that fails, a multiprocessing pool waits for ever.
        return Exception.__new__, (type(self), *self.args), self.__dict__


class RequestError(GpuroomError):
    """A request that the server refused, with its HTTP status. Both the server and its HTTP clients raise it."""

    def __init__(self, status: int, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code = status, code


class NoRoom(GpuroomError):
    """No GPU fits the request. `reasons` says why, GPU by GPU.

    `code` is `no_room`, `never_fits` or `unknown_node`. Waiting helps only if it is `no_room`.
    """

    code: str

    def __init__(self, code: str, reasons: list[str], nodes_with_room: list[str] | None = None) -> None:
        super().__init__(code, reasons)
        self.code, self.reasons, self.nodes_with_room = code, reasons, nodes_with_room or []

    def __str__(self) -> str:
        return "\n  ".join(self.reasons)


def unknown_node(name: str) -> RequestError:
    return RequestError(404, f"No node is called '{name}'. `gpuroom status` lists the nodes.", "unknown_node")
