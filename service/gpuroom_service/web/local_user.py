"""Find out which user of this machine has made a request, so that no token is needed on a single workstation."""

import ipaddress
import pwd
import struct
from pathlib import Path

_ESTABLISHED = "01"


def local_user(client: tuple[str, int], server: tuple[str, int]) -> str | None:
    """The owner of the caller's socket, as the kernel lists it. None if the caller is on another machine."""
    try:
        ends = [_as_listed(*client), _as_listed(*server)]
        lines = Path("/proc/net/tcp6" if ":" in client[0] else "/proc/net/tcp").read_text().splitlines()
        # A socket that has been closed is listed as root's.
        uid = next((int(f[7]) for f in map(str.split, lines) if f[1:3] == ends and f[3] == _ESTABLISHED), None)
        return None if uid is None else pwd.getpwuid(uid).pw_name
    except (OSError, KeyError, ValueError):
        return None


def _as_listed(host: str, port: int) -> str:
    words = struct.iter_unpack("=I", ipaddress.ip_address(host).packed)
    return "".join(f"{word:08X}" for (word,) in words) + f":{port:04X}"
