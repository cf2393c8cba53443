"""History at full retention, through the real journal, compaction and pruning: its size, and a 30-day query."""

import random
import statistics
import time

from rig import Table, open_lab

from gpuroom_agent.sources.simulation.source import simulated_uuid
from gpuroom_core.units import DAY_S, GIB, HOUR_S, MINUTE_S
from gpuroom_core.wire.report import Envelope
from gpuroom_service.store import history
from support.story import Story, card

_GPUS = 8
# For each tier: how far back it reaches, and the seconds between readings that fill it completely.
_SPANS_S = ((400 * DAY_S, HOUR_S), (31 * DAY_S, MINUTE_S), (7 * HOUR_S, 1))


def fill(story):
    """Every value is random to the byte, so it compresses much worse than any real curve."""
    seeded, service, end = random.Random(1), story.service, int(story.now)
    for span_s, step_s in _SPANS_S:
        for start in range(end - span_s, end, 300 * step_s):
            envelopes = [
                Envelope(
                    simulated_uuid("node", gpu),
                    at,
                    [seeded.randrange(40 * GIB)],
                    [seeded.randrange(40 * GIB, 80 * GIB)],
                    seeded.randrange(101),
                )
                for gpu in range(_GPUS)
                for at in range(start, min(end, start + 300 * step_s), step_s)
            ]
            with service.database.write() as connection:
                history.append(connection, {"node": envelopes}, end - HOUR_S)
                history.compact_oldest(connection, end, story.settings.retention)
    story.add("node", *[card()] * _GPUS)
    story.run(300, step_s=5)


def main():
    table = Table()
    with open_lab() as lab:
        story = Story(lab.folder / "server")
        fill(story)
        for since in ("30d", "17d"):  # 17 days is the longest span that is read from the one-minute tier
            times_ms = []
            for gpu in range(_GPUS):
                started = time.perf_counter()
                answer = story.call("GET", f"history?node=node&gpu={gpu}&since={since}")
                times_ms.append(1000 * (time.perf_counter() - started))
            figure = f"{statistics.median(times_ms):.0f} ms, {len(answer.json['points'])} points"
            table.row(f"History query, {since}", figure, "", "under 200 ms", statistics.median(times_ms) < 200)
        story.close()
        size_mb = sum(path.stat().st_size for path in story.settings.data_folder.iterdir()) / _GPUS / 1e6
    table.row("History on disk, full retention", f"{size_mb:.2f} MB per GPU", "", "at most 3 MB", size_mb <= 3)
    table.finish()


if __name__ == "__main__":
    main()
