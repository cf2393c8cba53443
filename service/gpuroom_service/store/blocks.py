"""The packed form of history.

Block format 1: zlib over little-endian int64 values, first every slot's minimum and then every slot's maximum.
-1 marks a slot with no reading. Points merge by min and max, so storing one twice changes nothing.
"""

import math
import struct
import zlib
from collections.abc import Iterable, Iterator
from operator import attrgetter

from gpuroom_core.units import HOUR_S, MINUTE_S
from gpuroom_core.wire.report import Envelope

Points = dict[int, tuple[int, int]]  # start of a step: lowest and highest bytes
Segment = tuple[int, list[int], list[int]]  # within a block: its first slot, its lows and its highs

SLOTS = 360
TIERS_S = (1, MINUTE_S, HOUR_S)
_LAYOUT = struct.Struct(f"<{2 * SLOTS}q")
_EMPTY = _LAYOUT.pack(*[-1] * (2 * SLOTS))


def block_start(at: float, step_s: int) -> int:
    return int(at - at % (step_s * SLOTS))


def merge(points: Points, more: Iterable[tuple[int, tuple[int, int]]], step_s: int) -> Points:
    """Add `more` to `points`, at a resolution of `step_s`."""
    for at, pair in more:
        at -= at % step_s
        old = points.setdefault(at, pair)
        if pair[0] < old[0] or pair[1] > old[1]:
            points[at] = (min(pair[0], old[0]), max(pair[1], old[1]))
    return points


def seconds_of(envelope: Envelope) -> Iterable[tuple[int, tuple[int, int]]]:
    return enumerate(zip(envelope.min_bytes, envelope.max_bytes, strict=True), envelope.start)


def unpack(packed: bytes, start: int, step_s: int) -> Iterable[tuple[int, tuple[int, int]]]:
    values = _LAYOUT.unpack(zlib.decompress(packed))
    pairs = enumerate(zip(values[:SLOTS], values[SLOTS:], strict=True))
    return [(start + slot * step_s, pair) for slot, pair in pairs if pair[1] >= 0]


def join_runs(envelopes: Iterable[Envelope]) -> list[Envelope]:
    """Join one GPU's envelopes into a few long runs, so that they can be packed in slices instead of by the second."""
    runs: list[Envelope] = []
    start, lows, highs = 0, list[int](), list[int]()
    for envelope in sorted(envelopes, key=attrgetter("start")):
        new_lows, new_highs, first = envelope.min_bytes, envelope.max_bytes, envelope.start - start
        if not runs or first > len(lows):
            runs.append(Envelope(envelope.uuid, start := envelope.start, lows := new_lows[:], highs := new_highs[:]))
        elif first == len(lows) - 1 and new_lows:  # Usually only one second is in both.
            low, high = lows.pop(), highs.pop()
            lows += new_lows
            highs += new_highs
            if low < new_lows[0]:
                lows[first] = low
            if high > new_highs[0]:
                highs[first] = high
        else:
            end = first + len(new_lows)
            old_count = len(lows[first:end])
            lows[first:end] = [*map(min, lows[first:end], new_lows), *new_lows[old_count:]]
            highs[first:end] = [*map(max, highs[first:end], new_highs), *new_highs[old_count:]]
    return [run for run in runs if run.min_bytes]


def cut_run(run: Envelope, step_s: int) -> Iterator[tuple[int, Segment]]:
    """The run at a resolution of `step_s`, as a segment for each block that it overlaps, with that block's start."""
    lows, highs, first = run.min_bytes, run.max_bytes, run.start // step_s
    if step_s > 1:
        cuts = [slice(max(0, at), at + step_s) for at in range(first * step_s - run.start, len(lows), step_s)]
        lows, highs = [min(lows[cut]) for cut in cuts], [max(highs[cut]) for cut in cuts]
    for at in range(-(first % SLOTS), len(lows), SLOTS):
        cut = slice(max(0, at), at + SLOTS)
        yield (first + at) * step_s, (max(0, -at), lows[cut], highs[cut])


def repack(packed: bytes | None, segments: Iterable[Segment]) -> bytes:
    """The block `packed`, or a new one, with `segments` merged in."""
    block = bytearray(zlib.decompress(packed) if packed else _EMPTY)
    for slot, lows, highs in segments:
        layout, lows_at, highs_at = struct.Struct(f"<{len(lows)}q"), 8 * slot, 8 * (SLOTS + slot)
        # Usually only the first slots have been stored before, so the empty ones after them are not compared.
        count = math.ceil(len(block[highs_at : highs_at + layout.size].rstrip(b"\xff")) / 8)
        old_lows, old_highs = (struct.unpack_from(f"<{count}q", block, at) for at in (lows_at, highs_at))
        merged_lows = [a if 0 <= a < b else b for a, b in zip(old_lows, lows, strict=False)]
        layout.pack_into(block, lows_at, *merged_lows, *lows[count:])
        layout.pack_into(block, highs_at, *map(max, old_highs, highs), *highs[count:])
    return compress(block)


def compress(block: bytes | bytearray) -> bytes:
    """With zlib's usual settings, setting up its tables takes longer than compressing a few kilobytes."""
    packer = zlib.compressobj(level=1, wbits=13, memLevel=4)
    return packer.compress(block) + packer.flush()
