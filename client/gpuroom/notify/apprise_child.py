"""The child process of `sending.py`. Without a message, it only checks the URL."""

import sys

import msgspec

from gpuroom.notify.sending import Message
from gpuroom_service.notify.channels.apprise_client import as_plain_text, is_usable, send_text
from gpuroom_service.notify.notification import DeliveryError


def main() -> int:
    url, message = msgspec.json.decode(sys.stdin.buffer.read(), type=tuple[str, Message | None])
    if message is None:
        return 0 if is_usable(url) else 1
    try:
        title, body = as_plain_text(url, message.title), as_plain_text(url, message.body)
        send_text(url, title, body, "failure" if message.is_failure else "success")
    except DeliveryError as error:
        print(error)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
