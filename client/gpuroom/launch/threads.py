"""Start a thread whose messages go where those of its starter go."""

import contextvars
import threading
from collections.abc import Callable


def start_thread(name: str, work: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=contextvars.copy_context().run, args=(work,), name=name, daemon=True)
    thread.start()
    return thread
