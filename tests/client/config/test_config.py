import os

import pytest

from gpuroom.config import loading
from gpuroom.config.schema import ConfigFile, RouteSection
from gpuroom.config.server import build_settings
from gpuroom_core.alerts.finding import Finding
from gpuroom_core.errors import GpuroomError
from gpuroom_core.units import GIB
from support.fakenvml import Gpu


@pytest.fixture
def write(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("GPUROOM_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setattr(loading, "SYSTEM_CONFIG", tmp_path / "system.toml")
    (tmp_path / "gpuroom").mkdir()

    def write(name, text):
        (tmp_path / name).write_text(text)
        return str(tmp_path / name)

    return write


def test_the_priority_is_flag_environment_named_file_user_file_system_file(write, monkeypatch):
    write("system.toml", 'node = "system"\n[server]\nport = 1\nhost = "::1"')
    assert loading.load_config().node == "system"
    write("gpuroom/config.toml", 'node = "user"\n[server]\nport = 2')
    assert loading.load_config().node == "user"
    named = write("named.toml", '\ufeffnode = "named"\r\n')
    assert loading.load_config(named).node == "named"
    monkeypatch.setenv("GPUROOM_NODE", "environment")
    assert loading.load_config(named, node=None).node == "environment"
    config = loading.load_config(named, node="flag")
    assert (config.node, config.server.port, config.server.host) == ("flag", 2, "::1")


def test_a_files_token_is_not_sent_to_another_server(write):
    write("system.toml", 'url = "http://ours"\ntoken = "ours"')
    assert loading.load_config().token == "ours"
    assert loading.load_config(url="http://theirs").token is None


def test_thresholds_and_overrides(write):
    text = '[alerts]\nnear_oom = "80%"\nidle_holder_size = "8G"\n'
    text += '[[alerts.overrides]]\nuser = "serv*"\nidle_holder_after = "2d"'
    policy = build_settings(loading.load_config(write("c.toml", text)), (), None).policy
    usual, serving = policy.thresholds("node", "trainer"), policy.thresholds("node", "serving")
    assert (usual.near_oom_ratio, usual.near_oom_resolve_ratio, usual.idle_holder_bytes) == (0.8, 0.75, 8 * GIB)
    assert (usual.idle_holder_s, serving.idle_holder_s, serving.near_oom_ratio) == (3600, 172800, 0.8)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("url = http://host", "not valid TOML.*line 1"),
        ("[alerts]\nnear_oom = 90", 'alerts.near_oom.*"90%"'),
        ('[alerts]\nflat = "10"', "alerts.flat.*needs a unit"),
        ('[alerts]\nnear_oom_resolve = "95%"', "must be below"),
        ('[server]\nport = "x"', "server.port"),
        ('[[routes]]\nname = "a"', "needs one of"),
        ('[[routes]]\napprise = "mailto://x"\nto_owner = true', "owner_pattern"),
        ("a = " + "[" * 5000, "not valid TOML"),
        ("#" * 2**21, "limit of 1 MiB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_config_names_the_key_and_the_fix(write, text, advice):
    with pytest.raises(GpuroomError, match=advice):
        build_settings(loading.load_config(write("c.toml", text)), (), None)


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("[alerts]\nnear_om = 1", "the unknown key `alerts.near_om` is ignored. Did you mean `near_oom`?"),
        ("Node = 'a'", "the unknown key `Node` is ignored. Did you mean `node`?"),
        ("[queue]\nsize = 1", "the unknown key `queue` is ignored. It may be for a newer gpuroom"),
        ("[[alerts.overrides]]\nmodel = 'A100'", "the unknown key `alerts.overrides.model`"),
        ("[[routes]]\nwebhook = 'http://a'\nlimit = 1", "the unknown key `routes.limit`"),
        ("[alerts]\ndisabled = ['leak', 'too_hot']", "`alerts.disabled` has the unknown alert kind 'too_hot'"),
        ('"\\u001b[2J" = 1', "the unknown key `\\x1b[2J`"),
    ],
)
def test_an_unknown_key_gets_one_warning_that_names_it_and_the_rest_is_used(write, capsys, text, warning):
    path = write("c.toml", f"server.port = 7\n{text}\n[owners]\nanyone = 'a@example.org'")
    ports = [build_settings(loading.load_config(path), (), None).port for _ in range(2)]
    (line,) = capsys.readouterr().err.splitlines()
    assert (ports, line.startswith(f"gpuroom: warning: in {path}, {warning}")) == ([7, 7], True), line


def test_a_route_for_only_an_unknown_kind_gets_no_alerts_of_known_kinds(write):
    config = loading.load_config(write("c.toml", "[[routes]]\nwebhook = 'http://a'\nkinds = ['too_hot']"))
    (route,) = build_settings(config, (), None).routes
    assert not route.recipients_of("node", Finding("leak", "critical", "", ""))


@pytest.mark.parametrize(
    ("url", "channel"),
    [
        ("https://hooks.slack.com/services/T0/B0/abc", "apprise"),
        ("https://discord.com/api/webhooks/1/abc", "apprise"),
        ("ntfys://example.org/topic", "apprise"),
        ("https://hooks.slack.com.example.org/hook", "webhook"),
    ],
)
def test_a_chat_url_that_is_given_as_a_webhook_goes_through_apprise(url, channel):
    assert [route.channel for route in build_settings(ConfigFile(), [url], None).routes] == [channel]


def test_a_routes_timeout_has_limits():
    def timeout_s(text):
        routes = (RouteSection(webhook="https://example.org", timeout=text),)
        return build_settings(ConfigFile(routes=routes), [], None).routes[0].timeout_s

    assert (timeout_s(None), timeout_s("2m")) == (30, 120)
    with pytest.raises(GpuroomError, match='between "1s" and "5m"'):
        timeout_s("1h")


def test_routes_without_a_server_are_named_by_run_and_by_doctor(lab):
    lab.driver.set([Gpu(10000)])
    (lab.folder / "routes.toml").write_text('[[routes]]\nwebhook = "http://127.0.0.1:1/hook"\n')
    env = {"GPUROOM_CONFIG": "routes.toml"}
    assert "No alert is sent on the config's [[routes]]" in lab.run("run", "--", "true", env=env).stderr
    assert "FAIL  alerts       the config has [[routes]]" in lab.run("doctor", env=env).stdout
