"""The one error type that reaches people as a message rather than a traceback."""


class GpuroomError(Exception):
    """Something the user can put right. The message names the cause and the fix."""

    def __reduce__(self) -> tuple[object, ...]:
        # By default, unpickling calls __init__ with `args`. If that fails, a multiprocessing pool waits for ever.
        return Exception.__new__, (type(self), *self.args), self.__dict__


class RequestError(GpuroomError):
    """The server's refusal, with its HTTP status. The server raises it, and its callers raise it again."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
