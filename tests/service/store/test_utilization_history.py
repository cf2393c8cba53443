from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from gpuroom_core.units import DAY_S, HOUR_S
from gpuroom_core.wire.report import Envelope
from gpuroom_service.store.blocks import SLOTS
from gpuroom_service.store.utilization_blocks import means, repack_utilization, unpack_utilization
from support.story import card, job

PIECES = st.lists(st.tuples(st.integers(0, 40), st.integers(1, 200), st.none() | st.integers(0, 100)), max_size=12)


@given(PIECES, st.randoms(use_true_random=False))
def test_each_minute_is_the_mean_of_its_seconds_in_whatever_order_and_however_often_they_come(pieces, random):
    envelopes, seconds, at = [], {}, 60 * SLOTS - 500
    for gap_s, length_s, percent in pieces:
        envelopes.append(Envelope("GPU", at := at + gap_s, [0] * length_s, [0] * length_s, percent))
        seconds |= dict.fromkeys(range(at, at := at + length_s) if percent is not None else (), percent)
        at += length_s * (percent is None)
    sent, blocks = random.sample(envelopes * 2, 2 * len(envelopes)), {}

    for first in range(0, len(sent), 3):
        blocks |= repack_utilization(sent[first : first + 3], blocks)

    def stored(wanted_s):
        own = (
            unpack_utilization(packed, start, step_s)
            for (step_s, start), packed in blocks.items()
            if step_s == wanted_s
        )
        return {at: value for block in own for at, value in block.items()}

    assert stored(1) == seconds
    assert stored(60) == approx(means(seconds.items(), 60), abs=0.5)
    assert stored(HOUR_S) == approx(means(stored(60).items(), HOUR_S), abs=0.5)


def test_history_has_the_mean_at_each_resolution_before_and_after_compaction(story):
    story.add("node", card(81920, job(1, 900, end=HOUR_S / 2), job(2, 900, HOUR_S / 2, busy=False)))

    def ratios(query):
        return [point["utilization_ratio"] for point in story.get(f"history?node=node&gpu=0&{query}")["points"]]

    story.run(60)
    assert set(ratios("since=1m")) == {0.76}
    story.run(HOUR_S - 70, step_s=5)
    story.nodes.clear()
    story.run(400, step_s=100)

    assert ratios("since=1d") == approx([0.76] * 30 + [0] * 30, abs=0.07)
    story.now += 40 * DAY_S
    assert ratios("since=50d") == approx([0.38], abs=0.02)
