import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs

from gpuroom_core.placement.choice import choose
from gpuroom_core.placement.claims import match_processes
from gpuroom_core.placement.decision import decide, try_grant
from gpuroom_core.placement.room import node_capacity
from gpuroom_core.placement.sizing import learned_peak_bytes
from gpuroom_core.units import GIB, MIB, Size, parse_size
from gpuroom_core.wire.api import Run, to_datetime
from gpuroom_core.wire.claim import Claim, PlacementRequest
from gpuroom_core.wire.report import Allocation, Device, Gpu, Growth, Identity, Process, Reading, ScheduledJob, Vitals

ROOM_WHEN_EMPTY = 80 * GIB - 80 * GIB // 100


def process(pid, gib, peak_gib=None, age_s=600, growth=None, graphics_only=False, **identity):
    peak = (peak_gib or gib) * GIB
    who = Identity(pid, **{"user": "trainer"} | identity)
    return Process(f"p{pid}", who, age_s, gib * GIB, peak, peak, growth=growth, graphics_only=graphics_only)


def gpu(index, *processes, total_gib=80, name="NVIDIA A100", group=None, mode=None, unlisted=0, **device):
    device = Device(
        f"GPU-{index}-{device.get('mig_index')}", index, name, total_gib * GIB, nvlink_group=group, **device
    )
    used = sum(each.used_bytes for each in processes) + unlisted
    vitals = Vitals(compute_mode=mode)
    return Gpu(device, used_bytes=used, unlisted_peak_bytes=unlisted, vitals=vitals, processes=list(processes))


def node(*gpus, claims=(), managed=False):
    return node_capacity("node", Reading(list(gpus), managed=managed), claims, {})


def request_for(gib=None, **more):
    return PlacementRequest(gib and Size(gib * GIB), **more)


def claim(name, gib, index=0, at=0, **more):
    held = {f"GPU-{index}-None": gib * GIB}
    return Claim(name, request_for(gib), "trainer", at, at + 60, 60, held_bytes=held, **more)


def chosen(request, *gpus, earlier=(), **more):
    decision = decide(request, [node(*gpus, **more)], earlier)
    return decision.refusal or [capacity.gpu.device.label for capacity in decision.gpus]


def test_room_subtracts_peaks_growth_unlisted_memory_claims_and_margin():
    growing = process(1, 10, peak_gib=20, growth=Growth(bytes_per_s=MIB, seen_s=512, oom_in_s=1e5))
    (capacity,) = node(gpu(0, growing, unlisted=2 * GIB), claims=[claim("c", 5, earlier_process_ids=("p1",))]).gpus
    assert capacity.room_bytes == ROOM_WHEN_EMPTY - (20 + 1 + 2 + 5) * GIB


@pytest.mark.parametrize(("job_gib", "counted_gib"), [(4, 10), (15, 15)])
def test_a_job_counts_as_the_larger_of_its_claim_and_its_peak(job_gib, counted_gib):
    (capacity,) = node(gpu(0, process(1, job_gib, claim_id="c")), claims=[claim("c", 10)]).gpus
    assert capacity.room_bytes == ROOM_WHEN_EMPTY - counted_gib * GIB


def test_spreading_prefers_idle_then_room_then_the_highest_index():
    assert chosen(request_for(5), gpu(0, total_gib=16), gpu(1, process(1, 1))) == ["0"]
    assert chosen(request_for(5), gpu(0, process(1, 5)), gpu(1, process(2, 30))) == ["0"]
    assert chosen(request_for(5), gpu(0), gpu(1, unlisted=20 * MIB)) == ["1"]


def test_packing_takes_the_tightest_fit():
    assert chosen(request_for(10, policy="pack"), gpu(0, process(1, 75)), gpu(1, process(2, 60)), gpu(2)) == ["1"]


def test_a_desktop_uses_room_but_does_not_make_a_gpu_busy():
    desktop = gpu(0, process(1, 2, graphics_only=True))
    assert chosen(request_for(policy="exclusive"), desktop, gpu(1, process(2, 1))) == ["0"]
    assert chosen(request_for(79, policy="exclusive"), desktop) == "no_room"


def test_without_a_size_half_the_gpu_must_be_free():
    assert chosen(request_for(), gpu(0, process(1, 30))) == ["0"]
    assert chosen(request_for(), gpu(0, process(1, 45))) == "no_room"


def test_several_gpus_are_nvlink_neighbours_first():
    gpus = [gpu(0, group=0), gpu(1, process(1, 20), group=0), gpu(2, process(2, 75), group=2), gpu(3, group=2)]
    assert chosen(request_for(10, count=2), *gpus) == ["0", "1"]
    assert chosen(request_for(10, count=3), *gpus) == ["0", "1", "3"]


def test_compute_modes():
    assert chosen(request_for(1), gpu(0, mode="prohibited")) == "no_room"
    assert chosen(request_for(1), gpu(0, mode="exclusive_process")) == ["0"]
    assert chosen(request_for(1), gpu(0, process(1, 1), mode="exclusive_process")) == "no_room"
    assert chosen(request_for(1), gpu(0, mode="exclusive_process"), claims=[claim("c", 1)]) == "no_room"


def test_a_job_gets_one_mig_instance_and_never_the_parent():
    gpus = [gpu(0, partitioned=True), gpu(0, total_gib=10, mig_index=0), gpu(0, total_gib=20, mig_index=1)]
    assert chosen(request_for(15), *gpus) == ["0:1"]
    assert chosen(request_for(30), *gpus) == "never_fits"
    assert chosen(request_for(5, count=2), *gpus) == "never_fits"


def test_a_model_is_found_however_it_is_spelled():
    assert chosen(request_for(1, model="rtx4090"), gpu(0, name="NVIDIA GeForce RTX 4090"), gpu(1)) == ["0"]


def test_a_managed_node_is_advised_only_within_the_callers_uuids():
    assert chosen(request_for(1), gpu(0), gpu(1), managed=True) == "never_fits"
    assert chosen(request_for(1, uuids=frozenset({"GPU-0-None"})), gpu(0), gpu(1), managed=True) == ["0"]


def test_the_headline_names_the_scheduler_only_if_its_gpus_could_fit():
    cluster = [node(gpu(0), managed=True), node(gpu(0, total_gib=16))]
    assert decide(request_for(20), cluster).reasons[0].startswith("Slurm or Kubernetes hands out")
    assert "can never fit" in decide(request_for(200), cluster).reasons[0]


def test_80g_on_an_80gb_gpu_suggests_exclusive():
    decision = decide(request_for(80), [node(gpu(0))])
    assert decision.refusal == "never_fits"
    assert "--exclusive" in decision.reasons[0]
    assert "--exclusive" not in decide(request_for(200), [node(gpu(0))]).reasons[0]


def test_the_head_of_the_queue_reserves_a_gpu_and_leaves_the_rest_to_small_jobs():
    gpus = [gpu(0, process(1, 30)), gpu(1, process(2, 50))]
    large, _ = try_grant(Claim("large", request_for(70), "first", 0, 15, 30), [node(*gpus)], [], 0)
    assert large.waiting
    assert chosen(request_for(40), *gpus, earlier=[large]) == ["0"]
    assert chosen(request_for(10, count=2), *gpus, earlier=[large]) == "no_room"


def test_room_that_appears_goes_to_the_oldest_waiting_claim():
    older = Claim("older", request_for(50), "first", 0, 15, 30)
    assert chosen(request_for(50), gpu(0), earlier=[older]) == "no_room"
    assert chosen(request_for(20), gpu(0), earlier=[older]) == ["0"]


@given(
    st.lists(st.integers(0, 80), min_size=1, max_size=6),
    st.lists(
        st.tuples(st.none() | st.integers(1, 80), st.integers(1, 3), st.sampled_from(["spread", "pack", "exclusive"]))
    ),
)
def test_no_sequence_of_claims_overbooks_a_gpu(held_gib, requests):
    gpus, claims = [gpu(index, *[process(index + 1, gib)] * bool(gib)) for index, gib in enumerate(held_gib)], []
    for number, (gib, count, policy) in enumerate(requests):
        asked = Claim(str(number), request_for(gib, count=count, policy=policy), "trainer", 0, 0, 60)
        placed, decision = try_grant(asked, [node(*gpus, claims=claims)], [], 0)
        assert len(decision.reasons) == 1 + len(gpus)
        claims += [] if placed.waiting else [placed]
    for each in gpus:
        assert each.used_bytes + sum(c.held_bytes.get(each.device.uuid, 0) for c in claims) <= 80 * GIB


def test_processes_are_matched_by_environment_then_ancestry_then_arrival():
    claims = [
        claim("env", 1),
        claim("ancestor", 1, pid=50),
        claim("first", 1, at=1, earlier_process_ids=("p9",)),
        claim("second", 1, at=2, earlier_process_ids=("p9",)),
    ]
    processes = [
        process(9, 1, age_s=900),
        process(1, 1, claim_id="env"),
        process(2, 1, ancestors=(60, 50)),
        process(3, 1, age_s=30, user="root", container="abc"),
        process(4, 1, age_s=25, user="root", container="abc", ancestors=(3,)),
        process(5, 1, age_s=20, user="stranger"),
        process(6, 1, age_s=10),
    ]
    expected = {"p1": "env", "p2": "ancestor", "p3": "first", "p4": "first", "p6": "second"}
    assert match_processes(gpu(0, *processes), claims) == expected


def test_sizes_are_learned_only_from_runs_that_show_the_need():
    def run(gib, status=0, duration_s=60, out_of_memory=False):
        return Run("id", "trainer", "key", status, duration_s, gib * GIB, out_of_memory, to_datetime(0))

    assert learned_peak_bytes([]) is None
    assert learned_peak_bytes([run(1, status=1)]) is None
    assert learned_peak_bytes([run(1, status=1), run(9), run(7)]) == 9 * GIB
    assert learned_peak_bytes([run(9, status=130, duration_s=3600)]) == 9 * GIB
    assert learned_peak_bytes([run(12, status=1, out_of_memory=True), run(9)]) is None


@given(
    st.lists(
        st.lists(st.tuples(st.integers(0, 80), st.none() | st.integers(0, 1)), min_size=1, max_size=4), min_size=1
    ),
    st.builds(
        request_for,
        st.none() | st.integers(1, 80),
        count=st.integers(1, 3),
        policy=st.sampled_from(["spread", "pack", "exclusive"]),
    ),
)
def test_skipping_nodes_by_their_rank_bound_never_misses_the_best(cluster, request):
    nodes = [
        node(*(gpu(at, *[process(1, gib)] * bool(gib), group=group) for at, (gib, group) in enumerate(gpus)))
        for gpus in cluster
    ]
    best = max((choice[0] for each in nodes if (choice := choose(request, each))), default=None)
    found = decide(request, nodes).node
    assert (found and choose(request, found)[0]) == best


@pytest.mark.parametrize(
    ("model", "name", "matches"),
    [
        ("a100", "NVIDIA A100-SXM4-80GB", True),
        ("A100 80GB", "NVIDIA A100 80GB PCIe", True),
        ("4090", "NVIDIA GeForce RTX 4090", True),
        ("A10", "NVIDIA A100-SXM4-80GB", False),
        ("A100", "NVIDIA RTX A1000", False),
        ("L4", "NVIDIA L40S", False),
        ("H200", "NVIDIA GH200", False),
    ],
)
def test_a_models_number_must_be_whole(model, name, matches):
    assert chosen(request_for(1, model=model), gpu(0, name=name)) == (["0"] if matches else "never_fits")


def test_a_claim_blocked_by_an_unclaimed_job_reserves_only_that_gpu_for_a_limited_time():
    gpus, waiter = (
        [gpu(0, process(1, 2)), gpu(1), gpu(2)],
        Claim("all", request_for(count=3, policy="exclusive"), "first", 0, 15, 30),
    )
    assert try_grant(waiter, [node(*gpus)], [], 0)[0].reserved == ("GPU-0-None",)
    assert try_grant(waiter, [node(*gpus)], [], 3600)[0].reserved == ()
    claimed = node(gpu(0), gpu(1), gpu(2), claims=[claim("c", 2)])
    assert len(try_grant(waiter, [claimed], [], 60)[0].reserved) == 3


def test_a_lost_gpu_is_worth_waiting_for_only_if_it_could_fit():
    lost = Gpu(gpu(1).device, fault="lost")
    assert chosen(request_for(10, count=2, uuids=frozenset({"GPU-0-None"})), gpu(0), lost) == "no_room"
    assert chosen(request_for(200), gpu(0), lost) == "never_fits"


def test_a_request_for_the_room_that_a_reason_shows_fits():
    nearly_21 = gpu(0, unlisted=ROOM_WHEN_EMPTY - 21 * GIB + MIB)

    assert "only 20.9 GiB of room, 21.0 GiB needed" in decide(request_for(21), [node(nearly_21)]).reasons[1]
    assert chosen(PlacementRequest(parse_size("20.9G")), nearly_21) == ["0"]
    just_over = PlacementRequest(parse_size("20.94G"))
    tight = gpu(0, unlisted=ROOM_WHEN_EMPTY - parse_size("20.92G").fixed_bytes)
    assert "only 20.9 GiB of room, a little more needed" in decide(just_over, [node(tight)]).reasons[1]


def test_a_request_for_what_an_empty_gpu_is_said_to_offer_fits():
    empty = gpu(0, total_gib=24)

    assert "offers only 23.7 GiB" in decide(request_for(24), [node(empty)]).reasons[1]
    assert chosen(PlacementRequest(parse_size("23.7G")), empty) == ["0"]


def test_an_empty_gpu_that_a_scheduler_has_given_away_is_only_for_a_caller_who_names_it():
    given = structs.replace(gpu(0), allocations=(Allocation(ScheduledJob("77")),))

    assert decide(request_for(1), [node(given)]).reasons[1] == "node GPU 0: empty, but given to Slurm job 77."
    assert chosen(request_for(1, uuids=frozenset([given.device.uuid])), given) == ["0"]
