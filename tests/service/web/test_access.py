import re

import pytest
from msgspec import structs

from gpuroom_agent.sources.simulation.load import LoadNode
from gpuroom_service.store.tokens import TokenInfo, create_token, revoke_token
from support.lab import TOKENS
from support.programs import eventually

EVERYONE = {None, "revoked", "agent", "user", "admin"}
READERS, ADMINS = {"user", "admin"}, {"admin"}
ALLOWED = {
    "GET /healthz": EVERYONE,
    "GET /readyz": EVERYONE,
    "GET /metrics": READERS,
    "GET /metrics/dcgm": READERS,
    "GET /metrics/targets": READERS,
    "POST reports": {"agent", "admin"},
    "GET server": READERS,
    "GET nodes": READERS,
    "DELETE nodes": ADMINS,
    "POST drains": ADMINS,
    "GET gpus": READERS,
    "GET overview": READERS,
    "GET top": READERS,
    "GET history": READERS,
    "GET advice": READERS,
    "GET claims": READERS,
    "POST claims": READERS,
    "POST claims/register": READERS,
    "PUT claims/x": ADMINS,
    "DELETE claims/x": ADMINS,
    "POST claims/x/outcome": ADMINS,
    "GET runs": READERS,
    "POST runs": READERS | {"agent"},
    "GET processes": READERS,
    "GET processes/x/why": READERS,
    "GET jobs": READERS,
    "GET runs/x/why": READERS,
    "GET jobs/x": READERS,
    "GET usage": READERS,
    "GET usage/jobs": READERS,
    "GET usage/report": READERS,
    "GET alerts": READERS,
    "POST alerts/test": ADMINS,
    "GET alerts/history": READERS,
    "GET alerts/delivery": READERS,
    "POST alerts/x/snooze": READERS,
    "DELETE alerts/x/snooze": READERS,
    "GET viewer": READERS,
    "POST silences/preview": READERS,
    "GET silences": READERS,
    "POST silences": ADMINS,
    "DELETE silences/x": ADMINS,
}


def issue(story, name, role, node=None):
    with story.service.database.write() as connection:
        return create_token(connection, TokenInfo(name, role, node))


def test_the_table_lists_every_route(tell):
    paths = tell().call("GET", "/openapi.json").json["paths"]
    routes = {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods}
    assert {re.sub(r"{\w+}", "x", route).replace("/api/v1/", "") for route in routes} == ALLOWED.keys()


@pytest.mark.parametrize("access", ["token", "auto"])
def test_every_route_with_no_token_each_role_and_a_revoked_token(tell, database_url, access):
    story = tell(database_url, access=access)
    tokens = {role: issue(story, role, role) for role in ("agent", "user", "admin")}
    tokens |= {None: None, "revoked": issue(story, "old", "admin")}
    assert story.call("GET", "nodes", token=tokens["revoked"]).status == 200
    with story.service.database.write() as connection:
        revoke_token(connection, "old")
    eventually(lambda: story.call("GET", "nodes", token=tokens["revoked"]).status == 401)

    for route, allowed in ALLOWED.items():
        statuses = {who: story.call(*route.split(), token=token).status for who, token in tokens.items()}
        expected = allowed | {None, "agent"} if access == "auto" and allowed >= READERS else allowed
        assert {who for who, status in statuses.items() if status not in (401, 403)} == expected, route


def test_a_nodes_token_cannot_report_for_another(story):
    token, report = issue(story, "a", "agent", node="a"), LoadNode("a", 1, story.now).report(story.now)
    assert story.post(structs.replace(report, node="b"), token=token).status == 403
    assert story.post(report, structs.replace(report, node="b", reading=None), token=token).status == 403
    assert story.post(report, token=token).status == 200


def test_tokens_are_stored_hashed(tell):
    story = tell()
    token = issue(story, "reader", "user")
    assert not any(token.encode() in path.read_bytes() for path in story.settings.data_folder.iterdir())


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9478", "Origin": "http://localhost:9478"}, 200),
        ({"Host": "[::1]:9478"}, 200),
        ({"Host": "gpus.example.org"}, 200),
        ({"Host": "rebound.example.net:9478"}, 403),
        ({"Host": "127.0.0.1.example.net"}, 403),
        ({"Origin": "https://other.example.net"}, 403),
        ({"Origin": "http://127.0.0.1:8888"}, 403),
        ({"Origin": "null"}, 403),
        ({"X-Forwarded-For": "192.0.2.1"}, 401),
        ({"Forwarded": "for=192.0.2.1"}, 401),
    ],
)
def test_loopback_is_open_only_to_this_machines_own_callers(tell, headers, status):
    story = tell(allowed_hosts=("gpus.example.org",))
    answer = story.call("GET", "gpus", headers=headers)
    assert answer.status == status
    assert not any(name.startswith("access-control") for name in answer.headers)
    assert story.call("POST", "claims", {}, headers=headers).status == (409 if status == 200 else status)
    assert story.call("GET", "gpus", token=TOKENS["user"], headers=headers).status == 200


@pytest.mark.parametrize(("access", "status"), [("auto", 401), ("open", 200)])
def test_any_other_address_needs_a_token_unless_opened(tell, access, status):
    assert tell(host="0.0.0.0", access=access).call("GET", "/metrics").status == status


@pytest.mark.parametrize("prefix", ["", "/gpus"])
def test_the_docs_work_offline_behind_a_proxy_that_strips_its_prefix_or_not(tell, prefix):
    story = tell(public_url="https://example.org/gpus")
    links = re.findall(r"""(?:src=|href=|url: )["']([^"']+)""", story.get(f"{prefix}/docs"))
    assert len(links) >= 3
    for link in links:
        assert story.call("GET", prefix + link.removeprefix("/gpus")).status == 200
        assert link.startswith("/gpus/")


@pytest.mark.parametrize("route", ["reports", "silences"])
def test_a_refusal_has_the_standard_headers(tell, route):
    story = tell()
    unauthorised, wrong_method = story.call("POST", route, {}), story.admin("PATCH", route, {})
    assert (unauthorised.status, unauthorised.headers["www-authenticate"]) == (401, "Bearer")
    assert (wrong_method.status, "allow" in wrong_method.headers, "/docs" in wrong_method.json["error"]) == (
        405,
        True,
        True,
    )
