"""A real mail server on loopback."""

import email
import email.policy
from collections import defaultdict

from aiosmtpd.controller import Controller

from support.programs import free_port


class MailServer:
    """It refuses the addresses in `unknown`, as a server does whose user has left."""

    def __init__(self):
        self.subjects, self.texts, self.unknown = defaultdict(list), [], set()
        self._controller = Controller(self, hostname="127.0.0.1", port=free_port(), ready_timeout=30)
        self._controller.start()
        self.url = f"mailto://example.org:{self._controller.port}?smtp=127.0.0.1&from=gpuroom@example.org"

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.unknown:
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self.texts.append(message.get_body(("plain",)).get_content())
        for address in envelope.rcpt_tos:
            self.subjects[address].append(str(message["Subject"]))
        return "250 OK"

    def close(self):
        self._controller.stop()
