"""A route's URL is edited while alerts fire, or while their ends wait."""

from gpuroom_service.settings import AlertRoute
from support.story import shared


def test_a_removed_address_is_no_longer_failing(tell, mail):
    mail.unknown.add("bad@example.org")
    story = tell(routes=(AlertRoute("apprise", mail.url + "&to=good@example.org,bad@example.org", "mail"),))
    story.add("n", shared())
    story.run(20, step_s=5)
    story.settings.routes = (AlertRoute("apprise", mail.url + "&to=good@example.org", "mail"),)
    story.restart()
    story.run(5, step_s=5)
    assert (story.get("alerts/delivery")["failures"], list(mail.subjects)) == ([], ["good@example.org"])


def test_a_removed_address_does_not_lose_the_others_end(tell, mail):
    story = tell(routes=(AlertRoute("apprise", mail.url + "&to=a@example.org,b@example.org", "mail"),))
    story.add("n", shared(end=30))
    story.run(10, step_s=5)
    mail.unknown |= {"a@example.org", "b@example.org"}
    story.run(40, step_s=5)
    story.settings.routes = (AlertRoute("apprise", mail.url + "&to=a@example.org", "mail"),)
    mail.unknown.clear()
    story.restart()
    story.run(100, step_s=5)
    assert mail.subjects["a@example.org"] == ["[warning] near_oom: n", "[resolved] near_oom: n"]


def test_an_added_address_hears_firing_before_the_end(tell, mail):
    story = tell(routes=(AlertRoute("apprise", mail.url + "&to=a@example.org", "mail"),))
    story.add("n", shared(end=100))
    story.run(10, step_s=5)
    story.settings.routes = (AlertRoute("apprise", mail.url + "&to=a@example.org,b@example.org", "mail"),)
    story.restart()
    story.run(120, step_s=5)
    assert mail.subjects["b@example.org"] == ["[warning] near_oom: n", "[resolved] near_oom: n"]
    assert mail.subjects["a@example.org"] == mail.subjects["b@example.org"]


def test_a_named_route_with_a_new_url_hears_firing_before_the_end(tell, webhook, other):
    story = tell(routes=(AlertRoute("webhook", webhook.url, "lab"),))
    story.add("n", shared(end=100))
    story.run(10, step_s=5)
    story.settings.routes = (AlertRoute("webhook", other.url, "lab"),)
    story.restart()
    story.run(120, step_s=5)
    assert [s for _, _, s in other.story()] == ["firing", "resolved"]
