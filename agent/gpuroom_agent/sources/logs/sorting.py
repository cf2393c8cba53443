"""Put a log's samples in time order, unless the log is really two logs of the same period."""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing

from msgspec import msgpack

from gpuroom_agent.sources.logs.sample import ParseNotes, Sample, cannot_read
from gpuroom_agent.sources.logs.timeline import disagree
from gpuroom_core.text import printable
from gpuroom_core.wire.report import MAX_GPUS

# A stretch is a part of the file in which a GPU's times go forward. Moving one row, or a block of rows, adds one
# stretch, and makes the sorted log change between stretches at most three times.
_CHANGES_PER_MOVE = 3


def in_time_order(samples: Iterable[Sample], notes: ParseNotes) -> Iterator[Sample]:
    """Sort on disk, so that a log of any length fits in memory."""
    stretches, changes, counts = Counter[str](), Counter[str](), Counter[str]()
    back_lines: dict[str, int] = {}

    def rows() -> Iterator[tuple[float, int, bytes]]:
        last_at: dict[str, float] = {}
        for sample in samples:
            if sample.at < last_at.get(sample.gpu, sample.at):
                stretches[sample.gpu] += 1
                back_lines.setdefault(sample.gpu, sample.line)
            if len(last_at) <= MAX_GPUS:
                last_at[sample.gpu] = sample.at
                counts[sample.gpu] += 1
            yield sample.at, stretches[sample.gpu], msgpack.encode(sample)

    with closing(sqlite3.connect("")) as database:
        database.execute("CREATE TABLE samples (at, stretch, packed)")
        database.executemany("INSERT INTO samples VALUES (?, ?, ?)", rows())
        for gpu, line in back_lines.items():
            if not notes.has_dates and stretches[gpu] < counts[gpu] / 10:
                raise cannot_read(
                    f"Its times have no dates, and they go back in line {line}. That may be another day or another",
                    "host. Split the file there. With dmon or pmon, record with `-o DT` to get dates.",
                )
        decoder, last = msgpack.Decoder(Sample), dict[str, tuple[int, Sample]]()
        for stretch, packed in database.execute("SELECT stretch, packed FROM samples ORDER BY at, rowid"):
            sample = decoder.decode(packed)
            if sample.used_bytes is not None:
                last_stretch, last_sample = last.get(sample.gpu, (stretch, sample))
                changes[sample.gpu] += stretch != last_stretch and disagree(sample, last_sample)
                if changes[sample.gpu] > _CHANGES_PER_MOVE * stretches[sample.gpu]:
                    raise cannot_read(
                        f"Its times go back in line {back_lines[sample.gpu]}, and GPU {printable(sample.gpu, 100)}",
                        "then has other readings for the same period, so it seems to join the logs of two hosts.",
                        "Split the file there, and analyse each part alone. If it is one log, sort it by time.",
                    )
                last[sample.gpu] = (stretch, sample)
            yield sample
