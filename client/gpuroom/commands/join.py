"""gpuroom join"""

import os
import shlex
import stat
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import click

from gpuroom.admin.joining import systemd
from gpuroom.admin.joining.files import PRIVATE, PUBLIC, install
from gpuroom.admin.joining.invitation import Invitation
from gpuroom.admin.joining.system_config import read_for_sharing, with_keys
from gpuroom.backends.http_client import HttpClient, Unreachable, Untrusted
from gpuroom.commands.options import managed_option, node_option
from gpuroom.config.loading import SYSTEM_CONFIG, checked_name
from gpuroom.terminal.messages import print_stderr
from gpuroom_core.errors import GpuroomError, RequestError
from gpuroom_core.units import MIB
from gpuroom_core.wire import api
from gpuroom_core.wire.report import FORMAT_VERSION, Batch, Receipt

_TOKEN_FILE = SYSTEM_CONFIG.with_name("agent-token")
_CA_FILE = SYSTEM_CONFIG.with_name("ca.pem")
_UNIT_FILE = Path("/etc/systemd/system") / systemd.UNIT
_AGENT_DATA = "/var/lib/gpuroom-agent"


@click.command("join")
@click.option("--url", required=True, metavar="URL", help="The server.")
@node_option
@managed_option
@click.option(
    "--root",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    default="/",
    metavar="FOLDER",
    help="Write the files under this folder, such as a node image, and do not start the agent.",
)
def command(url: str, node: str | None, managed: bool, root: Path) -> None:
    """Set up this node, with the command that `invite` printed.

    It reads an agent token and a user token from standard input and checks both with the server. Then it writes
    /etc/gpuroom, and installs and starts the agent's systemd unit. Before it changes a file, it copies it to
    NAME.before-join-N.
    """
    invitation = Invitation.parse(b"" if sys.stdin.isatty() else sys.stdin.buffer.read(MIB))
    try:
        _write_files(root, HttpClient(url, None).url, node, invitation, managed)
    except OSError as error:
        fix = "Run this as root." if isinstance(error, PermissionError) else "Fix that, and run this again."
        raise GpuroomError(f"Cannot set up {error.filename or root}: {error.strerror}. {fix}") from None
    if os.stat(__file__).st_uid != 0:
        print_stderr(f"warning: the agent runs as root, but another account can change its code in {sys.prefix}.")
    if root == Path("/") and os.path.isdir("/run/systemd/system"):
        systemd.start_unit()
        print_stderr("Started the agent. `gpuroom doctor` checks that it reports.")
        return
    settings = [f"GPUROOM_AGENT_TOKEN_FILE={_TOKEN_FILE}", f"GPUROOM_DATA={_AGENT_DATA}"]
    agent = ["env", *settings, sys.executable, "-P", "-m", "gpuroom", "agent", *(["--managed"] if managed else [])]
    print_stderr(
        f"The agent is not started, since no systemd runs in {root}. On the node, as root:",
        f"with systemd:  systemctl enable --now {systemd.UNIT}",
        f"without it:    {shlex.join(agent)}",
    )


def _write_files(root: Path, url: str, node: str | None, invitation: Invitation, managed: bool) -> None:
    """All checks run before the first file is written."""

    def rooted(path: Path | str) -> Path:
        return root / str(path).lstrip("/")

    # Follow symlinks, because configuration managers often make this file a symlink.
    config_path = rooted(SYSTEM_CONFIG).resolve()
    if not config_path.is_relative_to(root):
        raise GpuroomError(f"{rooted(SYSTEM_CONFIG)} leads out of {root}. Make it a plain file first.")
    text, config = read_for_sharing(config_path)
    keys = {"url": url, "token": invitation.user_token}
    if node is not None:
        keys["node"] = checked_name(node, "node")
    files = {
        rooted(_TOKEN_FILE): (f"{invitation.agent_token}\n", PRIVATE),
        rooted(_UNIT_FILE): (systemd.unit_text(sys.executable, managed=managed), PUBLIC),
    }
    if invitation.ca_pem:
        keys["ca_file"], files[rooted(_CA_FILE)] = str(_CA_FILE), (invitation.ca_pem, PUBLIC)
    if managed:  # `run` and `pick` need this setting even when the server is unreachable.
        text = with_keys(text, {"managed": True}, "agent")
    files[config_path] = with_keys(text, keys), PUBLIC

    with tempfile.NamedTemporaryFile("w", suffix=".pem") as new_ca:
        print(invitation.ca_pem or "", file=new_ca, flush=True)
        earlier_ca = str(rooted(config.ca_file)) if config.ca_file else None
        _check_tokens(url, invitation, new_ca.name if invitation.ca_pem else earlier_ca)

    for path, (content, mode) in files.items():
        copy = install(path, content, mode)
        print_stderr(f"Wrote {path}{f'; its earlier content is in {copy.name}' if copy else ''}.")
    if not config_path.parent.stat().st_mode & stat.S_IXOTH:
        print_stderr(f"warning: the node's users cannot enter {config_path.parent}. `chmod o+x` on it lets them.")


def _check_tokens(url: str, invitation: Invitation, ca_file: str | None) -> None:
    try:
        with closing(HttpClient(url, None, ca_file)) as client:
            server = client.call("GET", "server", api.Server, token=invitation.user_token)
            client.call("POST", "reports", Receipt, body=Batch(FORMAT_VERSION, []), token=invitation.agent_token)
    except Untrusted as error:
        raise GpuroomError(f"{error.fault} For a private CA, run `gpuroom invite` with --ca-file.") from None
    except Unreachable as error:
        raise GpuroomError(f"{error} To be reached from other machines, it needs --host 0.0.0.0.") from None
    except RequestError as error:
        if error.status not in (401, 403):
            raise
        raise GpuroomError(
            f"{url} refuses these tokens: they are revoked, cut short, swapped or another server's. "
            "Run `gpuroom invite` again, with the --data or --db of that server."
        ) from None
    if server.role != "user":
        raise GpuroomError(f"All of this node's users can read the second token, so it must not be an {server.role}'s.")
