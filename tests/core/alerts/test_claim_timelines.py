import math

import pytest

from gpuroom_core.alerts.thresholds import AlertPolicy, Override
from gpuroom_core.units import MIB, MINUTE_S, Size
from gpuroom_core.wire.claim import Claim, PlacementRequest
from support.timeline import EPOCH, Job, Timeline, words

CARD_MIB = 24_576


def claim(user, mib, gpus=(0,), *, pid=1, expires_s=0, has_size=True, **fields):
    """Its id is the user's name. With a PID, it never expires."""
    request = PlacementRequest(Size(fixed_bytes=mib * MIB) if has_size else None)
    held_bytes = {f"GPU-{index}": mib * MIB for index in gpus}
    return Claim(user, request, user, EPOCH, EPOCH + expires_s, 30, pid, held_bytes=held_bytes, **fields)


def job(user, pid, mib, **options):
    options.setdefault("identity", {"claim_id": user})
    return Job(mib if callable(mib) else lambda _: mib, pid=pid, user=user, **options)


def play(jobs, claims, until_s=60, step_s=5.0, **options):
    return Timeline(*jobs, claims=claims, **{"total_mib": CARD_MIB} | options).run(until_s, step_s)


def only(timeline, kind):
    (finding,) = [alert.finding for alert in timeline.firing.values() if alert.finding.kind == kind]
    return finding


def test_a_job_over_its_claim_is_told_at_once_and_so_is_the_neighbour_whose_room_it_takes():
    greedy = job("gil", 20, lambda age_s: 7_000 if age_s < 10 else 9_000 if age_s < 20 else 12_700)
    timeline = play([job("hana", 10, 2_450), greedy], [claim("hana", 14_336), claim("gil", 8_192)])

    alone, harmful = timeline.sent()
    assert (alone.at_s, alone.severity, alone.finding.users) == (10, "warning", ("gil",))
    assert (harmful.at_s, harmful.severity, harmful.finding.users) == (20, "critical", ("gil", "hana"))
    assert words(harmful.finding).summary == (
        "python (PID 20, user gil) holds 12.4 GiB on node1 GPU 0, which is more than its claim of 8.0 GiB. "
        "It takes room that others have claimed: 14.0 GiB for python (PID 10, user hana)."
    )


def test_a_neighbour_is_told_before_its_job_reaches_the_gpu_but_not_if_it_has_all_of_its_room():
    claims = [claim("early", 10_000), claim("full", 4_000), claim("gil", 8_000)]
    finding = only(play([job("full", 10, 4_000), job("gil", 20, 12_000)], claims), "over_claim")
    assert (finding.users, "for a job of early" in words(finding).summary) == (("gil", "early"), True)


@pytest.mark.parametrize(
    ("claimed_mib", "used_mib", "is_over"),
    [
        (8_192, 8_192, False),
        (8_192, 8_550, False),
        (8_192, 8_700, True),
        (512, 760, False),
        (512, 800, True),
        (61_440, 62_400, False),
        (61_440, 62_600, True),
    ],
)
def test_a_small_excess_is_ignored(claimed_mib, used_mib, is_over):
    timeline = play([job("gil", 20, used_mib)], [claim("gil", claimed_mib)], total_mib=81_920)
    assert timeline.severities("over_claim") == ["warning"] * is_over


def test_a_claim_counts_on_each_gpu_and_for_all_of_the_jobs_processes_there():
    ranks = [
        job("gil", 20, 7_000),
        job("gil", 21, 5_000, gpu=1),
        job("gil", 22, lambda age_s: 4_000 + 50 * age_s, gpu=1),
    ]
    timeline = play(ranks, [claim("gil", 8_192, (0, 1))], gpus=2)

    (change,) = timeline.changes
    assert (change.finding.gpu, "with its 2 processes, holds 8.8 GiB" in words(change.finding).summary) == (1, True)
    assert only(timeline, "over_claim").pid == 21  # although the other one has become larger


def test_a_claim_without_a_size_is_the_room_that_it_was_granted():
    timeline = play(
        [job("gil", 20, lambda age_s: 13_000 + 5_000 * (age_s >= 30))], [claim("gil", 14_000, has_size=False)]
    )
    (change,) = timeline.changes
    assert (change.at_s, "It asked for no size" in words(change.finding).summary) == (30, True)


def test_an_expired_pick_is_no_claim():
    picked = [claim("gil", 8_192, pid=None, expires_s=60)]
    late = play([job("gil", 20, lambda age_s: 12_000 if age_s > 60 else 4_000, identity={})], picked, 200)
    early = play([job("gil", 20, 12_000, identity={})], picked, 200)

    assert late.changes == []
    assert [(change.at_s, change.severity) for change in early.changes] == [(0, "warning"), (60, None)]
    assert "Only its start time connects it" in words(early.changes[0].finding).summary


def test_swings_around_the_claim_are_one_alert_that_keeps_its_neighbour_and_ends_with_the_job():
    swinging = job("gil", 20, lambda age_s: 9_000 + 3_000 * math.cos(age_s / 10), end_s=20 * MINUTE_S)
    timeline = Timeline(job("hana", 10, 2_000), swinging, total_mib=CARD_MIB)
    timeline.claims = [claim("hana", 14_336), claim("gil", 8_192)]

    assert {only(timeline.run(at_s), "over_claim").users for at_s in range(0, 1_195, 5)} == {("gil", "hana")}
    timeline.run(1_300)
    assert [(change.at_s, change.severity) for change in timeline.changes] == [(0, "critical"), (1_200, None)]


def test_the_alert_outlasts_an_unreadable_gpu_but_not_its_claim():
    timeline = play([job("gil", 20, 12_000)], [claim("gil", 8_192)], gpus=2)
    timeline.lose_gpu(0)
    assert timeline.run(20 * MINUTE_S, 30).severities("over_claim") == ["warning"]
    timeline.claims = []
    assert timeline.run(22 * MINUTE_S, 30).severities("over_claim") == ["warning", None]


@pytest.mark.parametrize(
    ("jobs", "claims"),
    [
        # Another program of the same user, before the claim's own job has reached the GPU.
        ([job("gil", 20, 12_000, identity={"ancestors": (7,)})], [claim("gil", 8_192, pid=5)]),
        # Two picks, whose jobs reach the GPU in the other order.
        (
            [job("gil", 20, 12_000, identity={}), job("gil", 21, 3_000, start_s=5, identity={})],
            [claim("gil", 4_096, pid=None, expires_s=99), claim("gil", 14_000, pid=None, expires_s=99)],
        ),
        # One process with two claims.
        ([job("gil", 5, 12_000, identity={})], [claim("gil", 8_192, pid=5), claim("gil", 8_192, pid=5)]),
        # The child of a launcher, whose own claim has ended.
        ([job("gil", 20, 12_000, identity={"ancestors": (5,), "claim_id": "old"})], [claim("gil", 8_192, pid=5)]),
        # A graphics library that only looks at another GPU.
        ([job("gil", 20, 4_000), job("gil", 20, 6, gpu=1)], [claim("gil", 8_192)]),
    ],
)
def test_no_job_is_blamed_for_what_may_not_be_its_fault(jobs, claims):
    for number, each in enumerate(claims[1:]):
        each.id += str(number)
    assert play(jobs, claims, gpus=2).changes == []


@pytest.mark.parametrize("identity", [{"claim_id": "gil"}, {"ancestors": (6, 5)}])
def test_a_job_on_a_gpu_that_it_was_not_given_is_told_at_once(identity):
    wrong = job("gil", 20, 15_000, start_s=10, end_s=40, identity=identity)
    began, ended = play([wrong], [claim("gil", 20_480, (1, 2), pid=5)], gpus=3).changes

    assert (began.at_s, began.severity, began.finding.kind, ended.at_s) == (10, "warning", "wrong_gpu", 40)
    assert words(began.finding).summary.endswith("holds 14.6 GiB on node1 GPU 0, but it was given GPU 1, 2.")


def test_a_job_on_the_wrong_gpu_can_take_the_room_of_another():
    jobs, claims = [job("hana", 10, 2_000), job("gil", 20, 15_000)], [claim("hana", 14_336), claim("gil", 20_480, (1,))]
    finding = only(play(jobs, claims, gpus=2), "wrong_gpu")
    assert (finding.severity, finding.users) == ("critical", ("gil", "hana"))


def test_a_notebook_that_had_opened_a_gpu_before_its_claim_is_not_on_the_wrong_one():
    timeline = play([job("gil", 5, 3_000, identity={})], [], gpus=2)
    timeline.claims = [claim("gil", 8_192, (1,), pid=5, granted_at=timeline.now())]
    assert timeline.run(200).changes == []


def test_an_overbooked_gpu_tells_every_owner_even_while_it_is_empty():
    timeline = play([], [claim("ada", 61_440), claim("bo", 20_480)], total_mib=81_920)
    assert timeline.changes == []

    timeline.claims.append(claim("cy", 61_440))
    finding = only(timeline.run(70), "overbooked")
    assert finding.users == ("ada", "cy", "bo")
    assert words(finding).summary.startswith(
        "The claims on node1 GPU 0 add up to 140.0 GiB, but it has only 80.0 GiB: 60.0"
    )
    del timeline.claims[0]
    assert timeline.run(75).firing == {}


def test_an_admin_can_turn_the_alerts_off_for_one_user():
    policy = AlertPolicy(overrides=(Override({"disabled": ("over_claim",)}, user="gil"),))
    jobs, claims = [job("gil", 20, 9_000), job("hana", 10, 9_000)], [claim("gil", 4_096), claim("hana", 4_096)]
    assert only(play(jobs, claims, policy=policy), "over_claim").user == "hana"


def sweep(count, claimed_mib, used_mib, load_s=1, **last):
    """The jobs start 20 s apart. `last` changes the last one."""
    level = {"mib": lambda age_s: used_mib * min(1, (age_s + 1) / load_s)}
    jobs = [job(f"u{n}", 10 + n, start_s=20 * n, **level | (last if n == count - 1 else {})) for n in range(count)]
    return jobs, [claim(f"u{n}", claimed_mib) for n in range(count)]


@pytest.mark.parametrize(
    ("count", "claimed_mib", "used_mib", "load_s", "options"),
    [
        (4, 5_888, 5_500, 1, {}),
        (4, 6_080, 6_080, 90, {}),
        (2, 12_032, 12_100, 200, {}),
        (8, 10_100, 10_050, 30, {"total_mib": 81_920}),
        (4, 5_888, 5_500, 1, {"lists": False}),
    ],
)
def test_steady_jobs_within_their_claims_get_no_near_oom(count, claimed_mib, used_mib, load_s, options):
    timeline = play(*sweep(count, claimed_mib, used_mib, load_s), 15 * MINUTE_S, **options)
    assert timeline.gpus[0].used_bytes > 0.89 * timeline.gpus[0].device.total_bytes
    assert timeline.changes_of("near_oom") == []


def test_a_desktop_or_a_swing_within_a_claim_changes_nothing_but_the_same_jobs_without_claims_warn():
    jobs, claims = sweep(4, 5_888, 5_800, mib=lambda age_s: 4_800 + 1_000 * (age_s // 40 % 2))
    jobs.append(job("gdm", 9, 400, identity={}))
    assert play(jobs, claims, 20 * MINUTE_S).changes == []
    assert play(jobs, [], 20 * MINUTE_S).severities("near_oom")[0] == "warning"


@pytest.mark.parametrize(("from_s", "mib_per_s"), [(0, 5), (600, 0.5), (600, 20)])
def test_a_job_that_grows_out_of_its_room_gets_near_oom_before_the_gpu_is_full(from_s, mib_per_s):
    jobs, claims = sweep(4, 5_888, 5_700, mib=lambda age_s: min(7_400, 5_200 + mib_per_s * max(0, age_s - from_s)))
    first = play(jobs, claims, 60 + from_s + 1_200 / mib_per_s, 2.5).changes_of("near_oom")[0]

    assert first.severity in ("warning", "critical")
    assert 5_200 < jobs[-1].mib(first.at_s - 60) <= 6_250


@pytest.mark.parametrize("listed", [True, False])
def test_a_gpu_that_unclaimed_use_fills_gets_near_oom(listed):
    jobs, claims = sweep(2, 9_216, 9_000)
    jobs.append(job("other", 30, 4_500, start_s=100, listed=listed, identity={}))
    (change,) = play(jobs, claims, 200).changes
    assert (change.at_s, change.finding.kind, change.severity) == (100, "near_oom", "warning")
