"""Each mistake gives a message with its cause and its fix, and no traceback (which `lab.run` checks)."""

import signal
import socket

import pytest
import trustme

from support.fakenvml import Gpu
from support.lab import GPUROOM, TOKENS
from support.programs import eventually, free_port


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("status", "gpuroom demo"),
        ("pick", "driver"),
        ("pick --mem 20", "write 20G"),
        ("pick --mem auto", "gpuroom run"),
        ("run --pack --exclusive true", "one of them"),
        ("run --wait 5 true", "needs a unit"),
        ("run --on-near-oom SIGWHAT true", "SIGUSR1"),
        ("alerts", "--url"),
        ("alerts --url localhost:9478", "http://HOST:9478"),
        ("agent --url http://user:hidden@127.0.0.1", "GPUROOM_TOKEN"),
        ("serve --port 0 --webhook hooks/hidden", "not a URL"),
        ("serve --port 0 --db mysql://user:hidden@127.0.0.1/db", "PostgreSQL or in a SQLite file"),
        ("serve --port 0 --db postgresql://user:hidden@127.0.0.1:1/db", "Check --db"),
        ("serve --port 0 --data /dev/null/x", "--data"),
        ("serve --port 0 --tls-cert missing.pem", "PEM"),
        ("status --config missing.toml", "No such file"),
        ("token revoke nobody", "--data"),
    ],
)
def test_a_mistake_on_the_command_line(lab, arguments, advice):
    result = lab.run(*arguments.split())
    assert result.returncode in (1, 2)
    assert advice in result.stderr
    assert "hidden" not in result.stderr


def test_a_busy_port(lab):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for command in ("up", "demo"):
            assert "choose another with --port" in lab.run(command, "--port", taken.getsockname()[1]).stderr
    assert not (lab.folder / "data").exists()


def test_a_url_where_something_else_answers(lab, webhook):
    assert "is no gpuroom server" in lab.run("alerts", "--url", webhook.url).stderr


def test_tokens_from_creation_to_revocation(lab):
    lab.driver.set([Gpu(8192)])
    server, elsewhere = lab.server("serve", "--access", "token"), {"GPUROOM_DATA": str(lab.folder / "elsewhere")}
    user = lab.run("token", "create", "lab", "--role", "user").stdout.strip()
    wrong = lab.agent("node", env={"GPUROOM_AGENT_TOKEN": "wrong"})

    assert "needs a token" in lab.run("status", env=elsewhere).stderr
    assert "gpuroom invite" in lab.run("status", env=elsewhere | {"GPUROOM_TOKEN": user}).stdout
    assert "cannot do this" in lab.run("silence", "--node", "x", env={"GPUROOM_TOKEN": user}).stderr
    eventually(lambda: "The token is wrong or revoked" in wrong.log.read_text())
    listed = lab.run("token", "list").stdout
    assert ("lab" in listed, user in listed + server.log()) == (True, False)
    lab.run("token", "revoke", "lab")
    assert "wrong or revoked" in lab.run("pick", env={"GPUROOM_TOKEN": user}).stderr


def test_silences_from_the_command_line(lab):
    url = lab.server("serve").url
    silence_id = (
        lab.run("silence", "--kind", "leak", "--for", "1d", "--comment", "known").stdout.split("\n")[1].split()[0]
    )
    assert "make a new silence" in lab.run("silence", "--node", "x", "remove", silence_id).stderr
    for words in (("--url", url, "list"), ("list", "--url", url)):
        assert "known" in lab.run("silence", *words, env={"GPUROOM_URL": f"http://127.0.0.1:{free_port()}"}).stdout
    assert lab.run("silence", "remove", silence_id).stdout == "Removed.\n"
    assert "known" not in lab.run("silence", "list").stdout
    assert "No silence has this id" in lab.run("silence", "remove", silence_id).stderr
    assert "no alert route" in lab.run("alerts", "test").stderr


def test_loopback_never_goes_through_a_proxy(lab, webhook):
    proxy = dict.fromkeys(("http_proxy", "HTTP_PROXY"), f"http://127.0.0.1:{free_port()}") | {"no_proxy": None}
    lab.server("serve", "--webhook", webhook.url, env=proxy)
    assert "delivered" in lab.run("alerts", "test", env=proxy).stdout


def test_tls_with_a_private_ca(lab):
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(lab.folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(lab.folder / "server.pem")
    lab.driver.set([Gpu(8192)])
    lab.start("serve", "--port", port, "--tls-cert", "server.pem", env={"GPUROOM_AGENT_TOKEN": TOKENS["agent"]})
    lab.env["GPUROOM_URL"] = f"https://127.0.0.1:{port}"
    lab.agent("secure-node", env={"GPUROOM_CA_FILE": "ca.pem"})

    eventually(lambda: "secure-node" in lab.run("status", env={"GPUROOM_CA_FILE": "ca.pem"}).stdout, 60)
    assert "set GPUROOM_CA_FILE" in lab.run("alerts").stderr


def test_the_demo_plays_the_five_cases_with_history_and_keeps_nothing(lab):
    server = lab.server("demo", env={"TMPDIR": str(lab.folder)})
    alerts = server.get("alerts")["alerts"]
    ended = server.get("processes?state=ended")["processes"]

    assert {(alert["node"], alert["kind"]) for alert in alerts if alert["severity"] != "info"} == {
        ("sim-crowded-gpu0", "near_oom"),
        ("sim-crowded-gpu0", "stray_context"),
        ("sim-slow-climb", "leak"),
        ("sim-wide-swings", "near_oom"),
        ("sim-climb-or-burst", "idle_holder"),
    }
    assert {(p["node"], server.get(f"processes/{p['id']}/why")["verdict"]) for p in ended} == {
        ("sim-slow-climb", "leak"),
        ("sim-late-spike", "spike"),
        ("sim-climb-or-burst", "spike"),
        ("sim-a100", "not_memory"),
        ("sim-slurm", "not_memory"),
    }
    assert len(server.get("history?node=sim-wide-swings&gpu=0")["points"]) > 3500
    assert lab.run("status").stdout.count("  simulated") == 7
    assert "simulated" in lab.run("pick", "--any-node", "--mem", "20G").stderr
    server.stop()
    assert [*lab.folder.glob("gpuroom-demo-*"), *lab.folder.glob("data")] == []


def test_simulated_load_is_accepted_and_marks_the_database_as_simulated(lab):
    server = lab.server("serve")
    flags = ("--url", server.url, "--nodes", "3", "--gpus", "2")
    assert lab.run("simulate", *flags, "--duration", "0.1s").returncode == 0
    # A run with a short duration could end before the last node reports, so this one runs until all have reported.
    load = lab.spawn("env", "--default-signal=INT", GPUROOM, "simulate", *flags)
    assert [gpu["simulated"] for gpu in server.gpus(6)] == [True] * 6
    load.send_signal(signal.SIGINT)
    assert (load.wait(60), "Traceback" in load.log.read_text()) == (0, False)
    server.stop()
    assert "simulated data" in lab.run("up", "--port", "0").stderr
