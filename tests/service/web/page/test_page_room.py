"""The page shows the room that the server would grant, and no more."""

import pytest
from playwright.sync_api import expect

from gpuroom_core.placement.room import format_room
from gpuroom_core.units import GIB, MIB, TIB
from gpuroom_core.wire.report import Allocation, Device, Gpu, Reading, Report
from support.page_steps import figure, find_room
from support.scheduled import given, pod, slurm_job
from support.story import card, job

pytestmark = pytest.mark.xdist_group(__name__)


def post_reading(story, gpu, **more):
    assert story.post(Report("n", "agent", "one", 1, story.now, 0.0, reading=Reading([gpu], **more))).status == 200


def test_asking_for_the_room_that_a_row_shows_fits(tell, visit):
    story = tell()
    story.add("n", card(81920, job(1, 59620)))  # 20.98 GiB are left
    page = visit(story.settings.own_url)

    expect(page.locator(".gpu .room")).to_have_text("20.9")
    expect(figure(page, "Room")).to_have_text("20.9 GiB")
    expect(find_room(page, 21)).to_contain_text("only 20.9 GiB of room, 21.0 GiB needed")
    expect(find_room(page, 20.9)).to_contain_text("n GPU 0 has 20.9 GiB of room")
    page.locator(".gpu").click()
    expect(page.locator(".history")).to_be_visible()
    expect(figure(page, "Room")).to_have_text("20.9 GiB")

    sizes = [0, MIB - 1, GIB - 1, GIB, round(21.3 * GIB), round(21.3 * GIB) + 1, TIB - 1, round(1.26 * TIB)]
    worded = page.evaluate("async sizes => sizes.map((await import('./static/format.js')).room)", sizes)
    assert [words.replace(",", "") for words in worded] == [format_room(size) for size in sizes]


def test_the_finder_does_not_offer_room_that_is_held_back(tell, visit):
    story = tell()
    story.add("n", card(81920))
    for user, mem in (("analyst", "30G"), ("serving", "20G"), ("trainer", "50G")):
        story.call("POST", "claims", {"mem": mem, "node": "n", "user": user, "wait": True})
    page = visit(story.settings.own_url)

    expect(page.locator(".gpu .room")).to_have_text("9.2")
    expect(figure(page, "Free GPUs")).to_have_text("0")
    expect(find_room(page, 5)).to_contain_text("n GPU 0 has 9.2 GiB of room")


def test_a_managed_node_has_a_label_and_is_not_counted_as_free(tell, visit):
    story = tell()
    post_reading(story, Gpu(Device("GPU-0", 0, "T4", 16 * GIB), used_bytes=0, processes=[]), managed=True)
    page = visit(story.settings.own_url)

    expect(page.locator(".card")).to_contain_text("Slurm or Kubernetes hands out these GPUs")
    expect(page.locator(".gpu .room:not(.good)")).to_have_text("\N{EN DASH}")
    expect(figure(page, "Free GPUs")).to_have_text("0")
    page.locator(".gpu").click()
    expect(page.locator(".history")).to_be_visible()
    expect(figure(page, "Room")).to_have_text("\N{EN DASH}")


def test_an_empty_gpu_that_slurm_has_allocated_has_no_room(tell, visit):
    story = tell()
    story.add("n", given((slurm_job(77),)))
    page = visit(story.settings.own_url)

    expect(page.locator(".gpu .room")).to_have_text("0.0")
    expect(find_room(page, 1)).to_contain_text("empty, but given to Slurm job 77")


def test_the_bar_of_an_exporters_gpu_names_its_pod(tell, visit):
    story = tell()
    gpu = Gpu(Device("GPU-0", 0, "T4", 16 * GIB), used_bytes=8 * GIB, allocations=(Allocation(pod("train-0")),))
    post_reading(story, gpu, exporter="dcgm-exporter")
    page = visit(story.settings.own_url)

    expect(page.locator(".gpu .held")).to_have_text("speech/train-0")
    page.locator(".gpu").click()
    expect(page.locator(".large .held")).to_have_text("speech/train-0")


def test_a_chosen_model_is_not_served_by_one_with_a_longer_name(tell, visit):
    story = tell()
    story.add("n", card(10240, name="NVIDIA GeForce RTX 3080"), card(12288, name="NVIDIA GeForce RTX 3080 Ti"))
    page = visit(story.settings.own_url)
    page.get_by_label("GPU model").select_option("RTX 3080")

    expect(find_room(page, 4)).to_contain_text("n GPU 0 has")
    expect(find_room(page, 4, count=2)).to_contain_text("can never fit")


def test_the_wait_command_names_only_nodes_that_can_fit_the_request(tell, visit):
    story = tell()
    story.add("small", card(8192))
    story.add("silent", card())
    del story.nodes["silent"]
    for name, mib in (("fuller", 70000), ("full", 60000)):
        story.add(name, card(81920, job(1, mib)))
    story.run(20, step_s=5)

    answer = find_room(visit(story.settings.own_url), 40)

    expect(answer).to_contain_text("To wait for 1 GPU, run this on full or fuller:")


def test_the_finder_keeps_to_the_node_filter(tell, visit):
    story = tell()
    for name, mib in (("gpu1", 30000), ("gpu10", 20000), ("other", 1000)):
        story.add(name, card(81920, job(1, mib)))
    page = visit(story.settings.own_url)
    answer = find_room(page, 20)

    for text, words in {"": "other GPU 0 has", "GPU": "gpu10 GPU 0 has", "gpu1": "gpu1 GPU 0 has"}.items():
        page.get_by_label("Filter by node").fill(text)
        expect(answer.locator("p").first).to_contain_text(words)
    expect(answer.locator("li")).to_have_count(2)
    page.get_by_label("Filter by node").fill("none")
    expect(answer).to_have_text("No node has 'none' in its name.")
