import gzip

from gpuroom_core.units import GIB
from gpuroom_core.wire.report import Device, Ending, Gpu, Identity, Neighbour, Process, Reading, Recording, Report
from support.story import card


def report(story, *gpus, sequence=1, **more):
    sent = Report("node", "agent", "one", sequence, story.now, 0.0, reading=Reading(list(gpus)), **more)
    assert story.post(sent).status == 200


def test_a_process_on_a_mig_instance_has_that_instances_label(tell):
    story, process = tell(), Process("p", Identity(1), 60)
    report(story, Gpu(Device("MIG-a", 2, mig_index=1), used_bytes=GIB, processes=[process]))
    assert [(each["gpu"], each["gpu_label"]) for each in story.get("processes")["processes"]] == [(2, "2:1")]


def test_commands_stored_before_they_were_hidden_are_hidden_too(tell):
    story, identity = tell(), Identity(1, command="private")
    recording = Recording([], [], [], [Neighbour(identity, 60)])
    report(story, endings=[Ending(Process("p", identity, 60), Device("GPU-0", 0), story.now, recording)])
    assert "private" in str(story.get("processes/p/why"))
    story.settings.hide_commands = True
    assert "private" not in str([story.get("processes"), story.get("jobs"), story.get("processes/p/why")])


def test_an_unknown_process_list_differs_from_an_empty_one(tell):
    story, device = tell(), Device("GPU-0", 0, "T4", 16 * GIB)
    report(story, Gpu(device, used_bytes=0, processes=[]))
    claim = story.call("POST", "claims", {"mem": "4G", "ttl_seconds": 600}).json

    def shown():
        (gpu,) = story.get("gpus")["gpus"]
        return gpu["processes_known"], len(gpu["processes"]), gpu["claims"][0]["used_bytes"]

    assert shown() == (True, 0, 0)
    steps = [(None, (False, 0, None))]
    steps += [([Process("p", Identity(1, claim_id=claim["id"]), 1, size)], (True, 1, size)) for size in (None, GIB)]
    for sequence, (processes, expected) in enumerate(steps, 2):
        report(story, Gpu(device, used_bytes=GIB, processes=processes), sequence=sequence)
        assert shown() == expected
    story.now += 20
    assert shown() == (False, 0, None)


def test_any_node_name_is_listed_as_it_is(tell, database_url):
    story = tell(database_url=database_url)
    names = ["100%", "a b", "a\nb", "a%0Ab", "a%25b", "gpü"]
    for name in names:
        story.add(name, card())
    story.restart()
    assert [node["node"] for node in story.get("nodes")["nodes"]] == sorted(names)


def test_a_compressed_scrape_has_the_same_text_as_a_plain_one(tell):
    story = tell()
    story.add("nœud", card(), card())
    for route in ("/metrics?node=n%C5%93ud", "/metrics/dcgm"):
        packed = story.call("GET", route, headers={"Accept-Encoding": "gzip"})
        assert packed.headers["content-encoding"] == "gzip"
        assert gzip.decompress(packed.content).decode() == story.get(route)
        assert '"nœud"' in story.get(route)
