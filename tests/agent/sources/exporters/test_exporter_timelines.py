"""Pages of an exporter, through the real parser, source, tracker and alert rules, on a clock that the test moves."""

import pytest

from gpuroom_agent.monitor import Monitor
from gpuroom_agent.sources.exporters.page import parse_page
from gpuroom_agent.sources.exporters.source import ExporterSource
from gpuroom_core.alerts.engine import evaluate_alerts
from gpuroom_core.alerts.finding import RuleInput
from gpuroom_core.alerts.thresholds import AlertPolicy
from gpuroom_core.tracking.tracker import Tracker
from gpuroom_core.units import MIB
from gpuroom_core.wire.faults import Fault
from support.exporters import A100_USABLE_MIB, amd, dcgm, mig
from support.story import START
from support.timeline import words

DOWN = Fault("exporter_down", ("URL", "connection refused"))


class Watch:
    url = "URL"

    def __init__(self, page, node=None):
        self.age_s, self.alerts, self.raised, self.jobs, self.envelopes = 0, {}, set(), {}, []
        self._monitor = Monitor(ExporterSource(self, node, lambda: START + self.age_s), Tracker("test"))
        self.show(page)

    def next_page(self, timeout_s):
        page = self._page(self.age_s) if callable(self._page) else self._page
        return parse_page(page, "host") if isinstance(page, str) else page

    def show(self, page, seconds=5):
        """`page` is a text, a fault, None for no answer, or a function from the time to one of these."""
        self._page = page
        for _ in range(seconds // 5):
            self.age_s += 5
            self._monitor.poll(0)
            observation = self._monitor.take()
            self.reading, self.gpus = observation.reading, observation.reading.gpus
            self.envelopes += observation.envelopes
            self.jobs |= {record.job.id: record for record in observation.jobs}
            self.alerts, _ = evaluate_alerts(RuleInput("node", self.reading, AlertPolicy(), self.alerts), self.age_s)
            self.raised |= set(self.firing())
        return self

    def firing(self):
        return sorted((alert.finding.kind, alert.finding.severity) for alert in self.alerts.values())

    def used_mib(self):
        return [gpu.used_bytes and gpu.used_bytes // MIB for gpu in self.gpus]

    def owners(self):
        return [[allocation.job.id for allocation in gpu.allocations] for gpu in self.gpus]


def pod(name, used=9000, **more):
    return dcgm(used, pod=name, namespace="speech", **more)


def test_dcgm_figures_are_converted_and_processes_are_unknown():
    watch = Watch("# TYPE DCGM_FI_DEV_FB_USED gauge\n" + dcgm(9000, util=57))
    (gpu,) = watch.gpus
    assert (gpu.used_bytes, gpu.device.total_bytes, gpu.device.reserved_bytes) == (9000 * MIB, 81920 * MIB, 870 * MIB)
    assert (gpu.vitals.utilization_ratio, gpu.vitals.power_watts) == (pytest.approx(0.57), 88.5)
    assert (gpu.processes, watch.reading.driver_version, watch.reading.exporter) == (None, "570.86.15", "dcgm-exporter")
    assert watch.reading.driver_gap_codes == ["no_process_lists_or_short_peaks"]


@pytest.mark.parametrize(
    ("figures", "total_mib", "reserved_mib"),
    [
        ({"DEV_FB_RESERVED": None}, 81050, None),
        ({"DEV_FB_RESERVED": None, "DEV_FB_TOTAL": 81920}, 81920, 870),
        ({"DEV_FB_FREE": None, "DEV_FB_TOTAL": 81920}, 81920, 870),
    ],
)
def test_the_size_comes_from_whichever_counters_there_are(figures, total_mib, reserved_mib):
    device = Watch(dcgm(100, figures=figures)).gpus[0].device
    assert (device.total_bytes, device.reserved_bytes) == (total_mib * MIB, reserved_mib and reserved_mib * MIB)


def test_used_and_free_that_do_not_match_change_the_size_only_if_that_lasts():
    watch = Watch(dcgm(100)).show(dcgm(100, usable=70_000), 35)
    assert watch.gpus[0].device.usable_bytes == A100_USABLE_MIB * MIB
    assert watch.show(dcgm(100, usable=70_000), 60).gpus[0].device.usable_bytes == 70_000 * MIB


@pytest.mark.parametrize("blank", [2147483632, 9223372036854775792, 140737488355328.0, "NaN", "+Inf", -1, "ERROR - X"])
def test_a_blank_value_is_unknown(blank):
    watch = Watch(dcgm(500, figures={"DEV_GPU_UTIL": blank}) + dcgm(500, 1))
    watch.show(dcgm(500, figures={"DEV_GPU_UTIL": blank}) + dcgm(500, 1, figures={"DEV_FB_USED": blank}))
    assert (watch.used_mib(), watch.gpus[0].vitals.utilization_ratio, watch.firing()) == ([500, None], None, [])
    assert {"no_memory_of_some_gpus", "no_utilisation_of_some_gpus"} < set(watch.reading.driver_gap_codes)


def test_mig_instances_become_gpus_under_one_parent():
    watch = Watch(mig(3, 9000, 0.731, pod="a", namespace="x") + mig(5, 12, 0.000002) + dcgm(0, 1))
    assert [gpu.device.label for gpu in watch.gpus] == ["0", "0:3", "0:5", "1"]
    assert (watch.used_mib(), watch.owners()) == ([9012, 9000, 12, 0], [[], ["x/a"], [], []])
    assert [gpu.vitals.utilization_ratio for gpu in watch.gpus] == [None, 0.73, 0, 0]
    assert [gpu.vitals.power_watts for gpu in watch.gpus] == [88.5, None, None, 88.5]

    watch.show(mig(3) + dcgm(0, 1))
    assert ([gpu.device.label for gpu in watch.gpus], watch.raised) == (["0", "0:3", "1"], set())
    assert "DCGM_FI_PROF_GR_ENGINE_ACTIVE" in watch.reading.driver_gaps[-1]


@pytest.mark.parametrize(
    "page",
    [pod("a", 9000) + pod("b", 9000), dcgm(9000) + pod("a", 6000, usable=78_050) + pod("b", 3000, usable=75_050)],
    ids=["repeated", "divided"],
)
def test_a_gpu_of_several_pods_counts_once(page):
    watch = Watch(page)
    assert (watch.used_mib(), watch.owners()) == ([9000], [["speech/a", "speech/b"]])
    assert watch.gpus[0].device.usable_bytes == A100_USABLE_MIB * MIB


def test_each_form_of_job_label_is_read():
    page = dcgm(hpc_job="41") + dcgm(0, 1, hpc_job="41") + dcgm(0, 2, pod_name="old", pod_namespace="x")
    page += dcgm(0, 3, pod="", namespace="") + dcgm(0, 4, pod="a\x1b[2J", namespace="x")
    assert Watch(page).owners() == [["41"], ["41"], ["x/old"], [], ["x/a\\x1b[2J"]]


@pytest.mark.parametrize("prefix", ["", "amd_"])
def test_amd_figures_and_slurm_labels_are_read(prefix):
    watch = Watch(amd(50_000, util=80, prefix=prefix, job_id="77", job_user="kim", job_account="bio") + amd(index=1))
    gpu = watch.gpus[0]
    assert (gpu.device.name, gpu.device.vendor, gpu.device.total_bytes) == (
        "AMD Instinct MI300X OAM",
        "AMD",
        196592 * MIB,
    )
    assert (gpu.vitals.utilization_ratio, gpu.vitals.temperature_celsius, gpu.vitals.power_watts) == (0.8, 47, 140)
    assert (watch.used_mib(), watch.owners()) == ([50_000, 283], [["77"], []])
    assert (watch.jobs["77"].job.user, watch.jobs["77"].job.account) == ("kim", "bio")


def test_amd_partitions_have_unknown_activity_and_can_be_joined_again():
    def partition(index):
        labels = {"serial_number": "692409000000", "gpu_partition_id": index, "gpu_compute_partition_type": "dpx"}
        return amd(5000, index, util=90 * (index == 0), total=98_296, **labels)

    watch = Watch(amd()).show(partition(0) + partition(1))
    assert [(gpu.device.total_bytes // MIB, gpu.vitals.utilization_ratio) for gpu in watch.gpus] == [(98_296, None)] * 2
    assert (watch.show(amd()).used_mib(), watch.raised) == ([283], set())


def test_amd_cards_with_a_placeholder_as_serial_number_differ_between_nodes():
    uuids = {Watch(amd(host=host, serial_number="0000000")).gpus[0].device.uuid for host in "ab"}
    assert len(uuids) == 2


def test_an_outage_is_one_warning_and_resolves_no_alert():
    page = pod("a", 80_900) + dcgm(0, 1, figures={"DEV_ECC_DBE_VOL_TOTAL": 2})
    watch = Watch(page)
    before = watch.firing()
    assert before == [("gpu_unhealthy", "critical"), ("near_oom", "warning")]
    assert watch.show(DOWN).show(page).firing() == before
    assert ("gpu_unhealthy", "warning") not in watch.raised

    watch.show(DOWN, 600)
    assert (watch.used_mib(), watch.firing()) == ([None, None], sorted([*before, ("gpu_unhealthy", "warning")]))
    assert not watch.jobs["speech/a"].ended
    assert (watch.show(page).used_mib(), watch.reading.driver_fault) == ([80_900, 0], None)


def test_an_exporter_that_never_finishes_its_answer_is_an_outage():
    watch = Watch(dcgm(500)).show(None, 20)
    assert (watch.used_mib(), watch.reading.driver_fault_code) == ([None], "exporter_down")


def test_the_history_has_every_second_between_two_answers_and_none_of_an_outage():
    watch = Watch(dcgm(500)).show(dcgm(500), 10).show(DOWN, 60).show(dcgm(500))
    seconds = {each.start + step - START for each in watch.envelopes for step in range(len(each.max_bytes))}
    assert seconds == {*range(5, 16), 80}


@pytest.mark.parametrize(
    ("page", "cause"), [(amd(), "no longer lists"), (amd() + amd(0, 1, figures={"health": 0}), "unhealthy")]
)
def test_a_gpu_that_vanishes_or_fails_is_unhealthy_until_it_returns(page, cause):
    watch = Watch(amd() + amd(index=1)).show(page)
    (alert,) = watch.alerts.values()
    assert (watch.used_mib(), alert.finding.gpu, "amd-smi" in words(alert.finding).action) == ([283, None], 1, True)
    assert cause in words(alert.finding).summary
    assert "the exporter" in words(alert.finding).summary
    assert watch.show(amd() + amd(index=1), 15).firing() == []


def test_figures_are_old_once_the_energy_counter_has_stood_still():
    def cached(at):
        return dcgm(500, figures={"DEV_TOTAL_ENERGY_CONSUMPTION": 1000 + min(at, 600) // 30})

    watch = Watch(cached).show(cached, 800)
    assert (watch.used_mib(), watch.reading.sample_every_s) == ([500], 30)
    assert (watch.show(cached, 120).used_mib(), watch.reading.driver_fault_code) == ([None], "exporter_frozen")
    assert Watch(dcgm(500)).show(dcgm(500), 900).used_mib() == [500]


@pytest.mark.parametrize(("age_s", "used_mib"), [(20, [500]), (3600, [])])
def test_the_time_of_a_relayed_row_is_believed(age_s, used_mib):
    assert Watch(dcgm(500).replace("\n", f" {int(START - age_s) * 1000}\n")).used_mib() == used_mib


def test_a_leak_is_found_in_cached_figures():
    def leaking(at):
        return pod("a", 40_000 + at // 30 * 300, util=90)

    assert ("leak", "warning") in Watch(leaking).show(leaking, 2400).raised


def test_ever_larger_pods_in_a_row_are_no_leak():
    def series(at):
        return pod(f"run-{at // 120}", 40_000 + at // 120 * 1200, util=90)

    assert Watch(series).show(series, 2400).raised == set()


def test_a_new_pod_does_not_get_the_cached_memory_of_the_one_before():
    watch = Watch(pod("big", 70_000)).show(pod("big", 70_000), 60).show(pod("small", 70_000), 25)
    watch.show(pod("small", 4000), 120)
    assert {name: job.gpus[0].peak_bytes // MIB for name, job in watch.jobs.items()} == {
        "speech/big": 70_000,
        "speech/small": 4000,
    }


def test_a_pod_ends_with_its_label_only_if_its_memory_is_freed():
    watch = Watch(pod("a")).show(dcgm(9001), 120)
    assert watch.owners() == [["speech/a"]]
    assert (watch.show(dcgm(0)).owners(), watch.jobs["speech/a"].ended) == ([[]], True)


def test_the_agent_keeps_to_its_host():
    watch = Watch(dcgm(1, host="a") + dcgm(2, host="b"), node="b")
    assert watch.used_mib() == [2]
    assert watch.show(dcgm(3, host="b", Hostname=None, hostname="renamed")).used_mib() == [3]
    watch.show(dcgm(1, host="a"), 15)
    assert (watch.used_mib(), watch.reading.driver_fault_code) == ([None], "exporter_other_host")
