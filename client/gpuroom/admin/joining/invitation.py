"""The credentials that a node needs to join: written as a shell command, and parsed from that command's input."""

import base64
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from gpuroom_core.errors import GpuroomError

_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")


@dataclass(frozen=True)
class Invitation:
    agent_token: str
    user_token: str
    ca_pem: str | None = None

    def shell_command(self, url: str, node: str, *, managed: bool) -> str:
        """printf is a shell builtin, so the tokens do not appear in the process list or in sudo's log."""
        words = [self.agent_token, self.user_token]
        if self.ca_pem:
            words.append(base64.b64encode(self.ca_pem.encode()).decode())
        flags = ["--url", url, "--node", node, *(["--managed"] if managed else [])]
        # sudo uses its own PATH, which does not include virtual environments.
        program = '"$(command -v gpuroom || echo gpuroom)"'
        return f"printf '%s\\n' {shlex.join(words)} | sudo {program} join {shlex.join(flags)}"

    @classmethod
    def parse(cls, content: bytes) -> "Invitation":
        try:
            agent_token, user_token, *rest = content.decode("ascii").split()
            ca_pem = _certificates(base64.b64decode("".join(rest), validate=True).decode("ascii")) if rest else None
        except ValueError:
            ca_pem = ""
        if ca_pem == "":
            raise GpuroomError(
                "The input must be an agent token and a user token, and may go on with a CA certificate in base64. "
                "Run `gpuroom invite NODE` on the server, and paste the whole command that it prints."
            )
        return cls(agent_token, user_token, ca_pem)


def read_ca(path: str) -> str:
    import ssl

    try:
        pem = _certificates(Path(path).read_text(errors="replace"))
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem)
    except (ssl.SSLError, ValueError):
        raise GpuroomError(f"{path} holds no certificate. Give the CA's certificate as a PEM file.") from None
    except OSError as error:
        raise GpuroomError(f"Cannot read the CA file {path}: {error.strerror}.") from None
    return pem


def _certificates(pem: str) -> str:
    """Keep only the certificates, because a PEM file may also contain the CA's private key."""
    return "".join(f"{block}\n" for block in _CERTIFICATE.findall(pem))
