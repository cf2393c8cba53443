"""`invite` prints a command, and a real shell runs it. --root protects this machine's /etc and systemd."""

import os
import shlex
import stat
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import trustme

from gpuroom.admin.joining import systemd
from gpuroom.admin.joining.system_config import with_keys
from gpuroom_core.errors import GpuroomError
from support.fakenvml import Gpu
from support.lab import GPUROOM, TOKENS, Lab
from support.programs import eventually, free_port, need

ODD_NODE = """-n 'a' "b" $(touch pwned) %i \\ 😀"""
PAIR = f"{TOKENS['agent']}\n{TOKENS['user']}\n"


@pytest.fixture(scope="module")
def site(tmp_path_factory, library_folder):
    lab = Lab(tmp_path_factory.mktemp("site"), library_folder)
    lab.hub = lab.server("serve", "--access", "token")
    yield lab
    lab.close()


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


def program(folder, name, script):
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)


def paste(lab, command, root):
    """The fake `sudo` records its arguments, which are what the process list would show."""
    program(root.parent, "sudo", 'echo "$@" > sudo-arguments; exec "$@"')
    path = os.pathsep.join([str(root.parent), str(Path(GPUROOM).parent), os.defpath])
    line = f"umask 077; {command.strip()} --root {shlex.quote(str(root))}"
    options = {"cwd": root.parent, "env": lab.env | {"PATH": path}, "capture_output": True, "text": True}
    return subprocess.run(["sh", "-c", line], **options)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_one_pasted_command_makes_a_node_report(site, root):
    invited = site.run("invite", "--url", site.hub.url, "--managed", "--", ODD_NODE)
    assert (invited.stdout.count("\n"), "is loopback" in invited.stderr) == (1, True)
    joined = paste(site, invited.stdout, root)
    assert joined.returncode == 0, joined.stderr
    assert "gpr_" not in (root.parent / "sudo-arguments").read_text() + joined.stderr
    assert not (root.parent / "pwned").exists()

    folder, unit = root / "etc/gpuroom", root / "etc/systemd/system" / systemd.UNIT
    assert [mode(path) for path in (folder, folder / "config.toml", folder / "agent-token")] == [0o755, 0o644, 0o600]
    lines = [line.partition("=") for line in unit.read_text().splitlines()]
    env = dict(value.replace("=/", f"={root}/").split("=") for key, _, value in lines if key == "Environment")
    (start,) = (shlex.split(value) for key, _, value in lines if key == "ExecStart")
    assert start[-1] == "--managed"
    settings = [value for key, _, value in lines if key == "Environment"]
    assert shlex.split(joined.stderr.partition("without it:")[2]) == ["env", *settings, *start]
    as_on_the_node = {"GPUROOM_CONFIG": str(folder / "config.toml"), "GPUROOM_URL": None}
    site.driver.set([Gpu(24576)])
    site.spawn(*start, env=env | as_on_the_node)
    (gpu,) = eventually(lambda: site.hub.call("GET", "gpus", token=TOKENS["user"]).json["gpus"])
    assert gpu["node"] == ODD_NODE
    assert gpu["uuid"] in site.run("status", "--json", env=as_on_the_node).stdout

    impostor = site.start("agent", "--node", "another", env=env)
    eventually(lambda: "This token is for the node" in impostor.log.read_text())


def test_a_second_invitation_revokes_no_token_unless_asked(site):
    def invite(*flags):
        result = site.run("invite", "n2", "--url", "http://gpus.example.org:9478", *flags)
        return shlex.split(result.stdout)[3], result.stderr

    def works(token):
        return site.hub.call("GET", "server", token=token).status == 200

    (first, _), (second, note) = invite(), invite()
    assert (works(first), works(second), "agent-1@n2, user-1@n2" in note) == (True, True, True)
    third, _ = invite("--revoke-earlier")
    eventually(lambda: [works(token) for token in (first, second, third)] == [False, False, True])


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["n"], "another machine could reach"),
        (["n", "--url", "http://0.0.0.0:9478"], "where a server listens"),
        (["n", "--url", "gpus:9478"], "not a URL"),
        (["a\nb", "--url", "http://gpus.example.org"], "printable text"),
        (["n", "--url", "https://gpus.example.org", "--ca-file", __file__], "holds no certificate"),
        (["n", "--url", "http://gpus.example.org", "--data", "elsewhere"], "There is no database"),
    ],
)
def test_invite_refuses_what_cannot_work(site, arguments, complaint):
    result = site.run("invite", *arguments)
    assert (result.returncode, result.stdout, complaint in result.stderr) == (1, "", True), result.stderr


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        (TOKENS["agent"], "paste the whole command"),
        (f"{PAIR}cut-short", "paste the whole command"),
        (f"wrong {TOKENS['user']}", "refuses these tokens"),
        (f"{TOKENS['agent']} wrong", "refuses these tokens"),
        (f"{TOKENS['agent']} {TOKENS['admin']}", "must not be an admin's"),
    ],
)
def test_join_writes_nothing_until_the_tokens_work(site, root, given, complaint):
    result = site.run("join", "--url", site.hub.url, "--root", root, input=given)
    assert (result.returncode, complaint in result.stderr, list(root.iterdir())) == (1, True, []), result.stderr


def test_join_keeps_the_existing_config_and_never_exposes_a_secret(site, root):
    path = root / "etc/gpuroom/config.toml"
    path.parent.mkdir(parents=True)
    earlier = '# Ours.\nurl = "http://old.example.org"  # the hub\n\n[agent]\ntoken = "secret"\nspool_size = "1G"\n'
    path.write_text(earlier)
    path.chmod(0o600)
    refused = site.run("join", "--url", site.hub.url, "--root", root, input=PAIR)
    assert ("`agent.token`" in refused.stderr, path.read_text(), mode(path)) == (True, earlier, 0o600)

    path.chmod(0o644)
    for _ in range(2):
        assert site.run("join", "--url", site.hub.url, "--root", root, input=PAIR).returncode == 0
    edited = earlier.replace("http://old.example.org", site.hub.url)
    assert path.read_text() == edited.replace("# the hub\n", f'# the hub\ntoken = "{TOKENS["user"]}"\n')
    assert [(copy.read_text(), mode(copy)) for copy in root.rglob("*.before-join-*")] == [(earlier, 0o600)]


@pytest.mark.parametrize(
    "top", ["", 'node = "n"  # ours\n', 'url = """\nhttp://old.example.org"""\n', "server.port = 1\n"]
)
@pytest.mark.parametrize(
    "agent",
    [
        "",
        "[agent]  # ours\nmanaged = false\n[retention]\nhours = '1y'",
        '[retention]\nhours = "1y"\n[agent]\nspool_size = "1G"',
        "agent.managed = true",
        'agent.spool_size = "1G"\nalerts.flat = "1h"\nagent.hide_commands = true\n[[routes]]\nname = "a"',
        'agent = { spool_size = "1G" }  # ours',
        "[[routes]]\nname = 'a'",
    ],
)
def test_join_edits_any_layout_and_keeps_the_other_keys_and_the_comments(top, agent):
    text, keys = top + agent, {"url": "http://new.example.org", "token": 'a"b'}
    edited, before = with_keys(with_keys(text, {"managed": True}, "agent"), keys), tomllib.loads(text)
    assert tomllib.loads(edited) == before | keys | {"agent": before.get("agent", {}) | {"managed": True}}
    assert edited.count("# ours") == text.count("# ours")


def test_a_private_ca_is_in_the_command_but_its_key_is_not(lab, root):
    ca, url = trustme.CA(), f"https://127.0.0.1:{(port := free_port())}"
    ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(lab.folder / "server.pem")
    (lab.folder / "ca.pem").write_bytes(ca.private_key_pem.bytes() + ca.cert_pem.bytes())
    server = lab.start("serve", "--port", port, "--tls-cert", "server.pem")
    eventually(lambda: "gpuroom is at" in server.log.read_text())

    assert "with --ca-file" in lab.run("join", "--url", url, "--root", root, input=PAIR).stderr
    joined = paste(lab, lab.run("invite", "n1", "--url", url, "--ca-file", "ca.pem").stdout, root)
    assert joined.returncode == 0, joined.stderr
    assert (root / "etc/gpuroom/ca.pem").read_bytes() == ca.cert_pem.bytes()
    assert tomllib.loads((root / "etc/gpuroom/config.toml").read_text())["ca_file"] == "/etc/gpuroom/ca.pem"


def test_the_unit_is_enabled_and_restarted_and_a_failure_is_explained(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    program(tmp_path, "systemctl", f'echo "$1" >> "{tmp_path}/calls"')
    systemd.start_unit()
    assert (tmp_path / "calls").read_text().split() == ["daemon-reload", "enable", "restart"]
    program(tmp_path, "systemctl", '[ "$1" != enable ] || { echo Unit is masked >&2; exit 1; }')
    with pytest.raises(GpuroomError, match=r"systemctl enable .* Unit is masked"):
        systemd.start_unit()


@pytest.mark.parametrize("name", [systemd.UNIT, "gpuroom-server.service"])
def test_systemd_accepts_the_shipped_units(tmp_path, name):
    text = (Path(__file__).parents[3] / "deploy/systemd" / name).read_text()
    assert verify(tmp_path / name, text.replace("/usr/local/bin/gpuroom", GPUROOM)) == (0, "")


def test_systemd_finds_a_python_whose_path_needs_quoting(tmp_path):
    python = tmp_path / "100% odd"
    text = systemd.unit_text(str(python), managed=False)
    assert verify(tmp_path / systemd.UNIT, text)[0] == 1
    python.symlink_to(sys.executable)
    assert verify(tmp_path / systemd.UNIT, text) == (0, "")


def verify(path, text):
    """systemd only warns about unknown keys, so the output is checked too."""
    path.write_text(text)
    result = subprocess.run([need("systemd-analyze"), "verify", path], capture_output=True, text=True)
    return result.returncode, "".join(line for line in result.stderr.splitlines() if "gpuroom" in line)
