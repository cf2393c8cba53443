"""Send a message through Apprise. That takes as much memory as a whole queue, so a child process does it."""

import subprocess
import sys
from collections.abc import Sequence

import msgspec

from gpuroom_core.errors import GpuroomError

MAX_URLS = 8
_TIMEOUT_S = 20


class Message(msgspec.Struct):
    title: str
    body: str
    is_failure: bool


def check_urls(urls: Sequence[str]) -> None:
    """Find a mistake now, and not in the night."""
    if len(urls) > MAX_URLS:
        raise GpuroomError(f"There are {len(urls)} URLs to notify, and the limit is {MAX_URLS}. Leave some out.")
    for position, url in enumerate(urls, 1):
        if _ask_child(url, None):
            which = "the URL to notify" if len(urls) == 1 else f"URL {position} of those to notify"
            raise GpuroomError(
                f"Apprise cannot use {which}. Write it like ntfys://ntfy.sh/TOPIC, slack://… or mailtos://…. For a "
                "webhook of your own, write jsons://HOST/PATH, or json:// without TLS."
            )


def send(url: str, message: Message) -> str | None:
    """Returns why it was not delivered. That never contains the URL, which is often a secret."""
    return _ask_child(url, message)


def _ask_child(url: str, message: Message | None) -> str | None:
    try:
        # Every user can read a process's arguments, so the URL goes through a pipe.
        child = subprocess.run(
            [sys.executable, "-P", "-m", "gpuroom.notify.apprise_child"],
            input=msgspec.json.encode((url, message)),
            capture_output=True,
            timeout=_TIMEOUT_S,
            start_new_session=True,
        )
    except subprocess.TimeoutExpired:
        return f"no answer came within {_TIMEOUT_S} s"
    except (OSError, UnicodeError) as error:
        return f"the sender could not be started ({getattr(error, 'strerror', 'the URL is not UTF-8')})"
    return (child.stdout.decode().strip() or "the sender has failed") if child.returncode else None
