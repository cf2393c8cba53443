import pytest
from playwright.sync_api import expect

from support.story import card, job

pytestmark = pytest.mark.xdist_group(__name__)


def test_an_uncertain_user_has_a_question_mark_on_every_screen(tell, visit):
    story = tell()
    guessed = {"user": "alice", "user_is_uncertain": True, "container": "ab12ab12ab12"}
    task = job(3, 20000, user="bob", slurm_job="38", slurm_alias="36_2")
    story.add("n", card(81920, job(1, 30000, **guessed), job(2, 9000, end=5, **guessed), task))
    story.run(30)
    url = story.settings.own_url

    cluster = visit(url)
    expect(cluster.locator(".bar .held")).to_have_text(["alice?", "bob"])
    expect(cluster.locator(".chips button span")).to_have_text(["alice?", "bob"])
    gpu = visit(url, "/#/gpu/n/0")
    expect(gpu.locator("table").first.locator(".owner")).to_have_text(["alice?", "bob"])
    expect(gpu.locator("main")).to_contain_text("Slurm 36_2")
    ended = visit(url, "/#/jobs").locator(".owner")
    expect(ended).to_have_text(["alice?"])
    assert "Someone else may have started the job." in ended.get_attribute("title")
