import pytest
from prometheus_client.parser import text_string_to_metric_families

from support.story import card, job


def in_pod(pid, pod="train-0", container="main", namespace="speech"):
    return job(pid, 1000, namespace=namespace, pod=pod, container="ab12", pod_container=container)


def used(story):
    families = text_string_to_metric_families(story.get("/metrics/dcgm"))
    return next(family.samples for family in families if family.name == "DCGM_FI_DEV_FB_USED")


def pod_labels(sample):
    return tuple(sample.labels.get(name) for name in ("namespace", "pod", "container"))


@pytest.mark.parametrize(
    ("jobs", "expected"),
    [
        ([in_pod(1), in_pod(2)], ("speech", "train-0", "main")),
        ([in_pod(1), in_pod(2, container="eval")], ("speech", "train-0", None)),
        ([in_pod(1), in_pod(2, pod="train-1")], (None, None, None)),
        ([in_pod(1), in_pod(2, namespace="vision")], (None, None, None)),
        ([in_pod(1), job(2, 1000)], (None, None, None)),
        ([job(1, 1000, container="ab12"), job(2, 1000, container="ab12")], (None, None, None)),
    ],
)
def test_a_gpu_has_one_series_which_names_a_pod_only_if_that_has_the_gpu_to_itself(tell, jobs, expected):
    story = tell()
    story.add("n", card(10000, *jobs))
    assert [(pod_labels(sample), sample.value) for sample in used(story)] == [(expected, 2000)]


def test_the_hosts_mps_server_does_not_count_as_a_second_user_of_the_gpu(tell):
    story = tell()
    report = story.add("n", card(10000, in_pod(1), job(2, 30))).report(story.now)
    next(each for each in report.reading.gpus[0].processes if each.identity.pid == 2).mps_server = True
    assert story.post(report).status == 200
    assert [pod_labels(sample) for sample in used(story)] == [("speech", "train-0", "main")]


def test_no_pod_is_named_if_the_metrics_of_processes_are_turned_off(tell):
    story = tell(process_metrics_per_gpu=0)
    story.add("n", card(10000, in_pod(1)))
    assert [pod_labels(sample) for sample in used(story)] == [(None, None, None)]


def test_the_device_is_named_by_its_minor_number_if_the_agent_sends_one(tell):
    story = tell()
    report = story.add("n", card(), card(), card()).report(story.now)
    for gpu, minor_number in zip(report.reading.gpus, (3, 0, None), strict=True):
        gpu.device.minor_number = minor_number
    assert story.post(report).status == 200
    assert [sample.labels["device"] for sample in used(story)] == ["nvidia3", "nvidia0", "nvidia2"]
