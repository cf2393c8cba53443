"""Nobody gets a personal message because a container happens to use their uid."""

from gpuroom_service.settings import AlertRoute
from support.story import card, job


def leaking(pid, **identity):
    return job(pid, lambda at: 2000 + 40 * int(at), end=200, **identity)


def test_only_the_shared_route_is_told_about_the_job_of_an_uncertain_user(tell, webhook):
    url = f"json://127.0.0.1:{webhook.port}"
    routes = (AlertRoute("apprise", f"{url}/all"), AlertRoute("apprise", url, to_owner=True))
    story = tell(routes=routes, owners={user: f"{url}/{user}" for user in ("alice", "bob")})
    guessed = {"user": "alice", "user_is_uncertain": True, "container": "ab12"}
    story.add("n", card(10000, leaking(7, **guessed), job(9, 1, user="bob")), card(10000, job(8, 3000, **guessed)))
    story.run(199)
    alerts = story.get("alerts")["alerts"]
    story.run(20)
    del story.nodes["n"]
    story.run(200, step_s=5)

    assert {alert["user"] for alert in alerts} == {None}
    assert set(webhook.paths) == {"/all", "/bob"}
    shared = {body["title"]: body["message"] for body in webhook.bodies}
    assert "(PID 7, uncertain user alice, container ab12)" in shared["[warning] job_died: n"]
    assert any("node_down" in title for title in shared)
    assert [(each["user"], each["user_is_uncertain"]) for each in story.get("jobs")["jobs"]] == [("alice", True)]


def test_a_users_silence_does_not_hide_a_container_that_only_has_their_uid(tell):
    story = tell()
    story.admin("POST", "silences", {"user": "alice"})
    story.add("n", card(10000, job(7, 9900, user="alice", user_is_uncertain=True)))
    story.run(5)
    assert [alert["silenced"] for alert in story.get("alerts")["alerts"]] == [False]
