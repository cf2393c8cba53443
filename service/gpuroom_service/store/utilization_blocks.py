"""The packed form of utilisation history. It has the tiers and the slots of `blocks.py`.

Utilisation block format 1: zlib over one byte for each slot, which is a percentage, or 255 for no reading.
A minute is computed anew from its seconds, and an hour from its minutes. So storing a second twice changes nothing.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import pairwise

from gpuroom_core.wire.report import Envelope
from gpuroom_service.store.blocks import SLOTS, TIERS_S, block_start, compress

Percentages = dict[int, float]  # by the start of a step
_UNKNOWN = b"\xff"
_BYTES = [bytes([percent]) for percent in range(101)]


def repack_utilization(
    envelopes: Iterable[Envelope], stored: Mapping[tuple[int, int], bytes | None]
) -> dict[tuple[int, int], bytes]:
    """The blocks of one GPU that these envelopes change. Both they and the `stored` ones go by step and start."""
    blocks: dict[tuple[int, int], bytearray] = {}

    def write(step_s: int, at: int, percentages: bytes | bytearray) -> None:
        while percentages:
            key, slot = (step_s, block_start(at, step_s)), at // step_s % SLOTS
            if key not in blocks:
                blocks[key] = bytearray(zlib.decompress(packed) if (packed := stored.get(key)) else _UNKNOWN * SLOTS)
            fits = min(len(percentages), SLOTS - slot)
            blocks[key][slot : slot + fits] = percentages[:fits]
            at, percentages = at + fits * step_s, percentages[fits:]

    for start, run in _runs(envelopes):
        write(TIERS_S[0], start, run)
    for fine_s, coarse_s in pairwise(TIERS_S):
        slots = coarse_s // fine_s
        for start, block in [(start, block) for (step_s, start), block in blocks.items() if step_s == fine_s]:
            for first in range(0, SLOTS, slots):
                if known := block[first : first + slots].replace(_UNKNOWN, b""):
                    write(coarse_s, start + first * fine_s, bytes((round(sum(known) / len(known)),)))
    return {key: compress(block) for key, block in blocks.items()}


def _runs(envelopes: Iterable[Envelope]) -> list[tuple[int, bytearray]]:
    """Join the envelopes that follow each other without a gap. Each run has its first second."""
    runs: list[tuple[int, bytearray]] = []
    start, run = 0, bytearray()
    for envelope in envelopes:
        if (percent := envelope.utilization_percent) is not None:
            first, seconds = envelope.start - start, _BYTES[percent] * len(envelope.min_bytes)
            if not (runs and 0 <= first <= len(run)):
                runs.append((start := envelope.start, run := bytearray(seconds)))
            else:
                run[first : first + len(seconds)] = seconds
    return runs


def unpack_utilization(packed: bytes, start: int, step_s: int) -> Percentages:
    return {start + slot * step_s: value for slot, value in enumerate(zlib.decompress(packed)) if value <= 100}


def means(values: Iterable[tuple[int, float]], step_s: int) -> Percentages:
    groups = defaultdict[int, list[float]](list)
    for at, value in values:
        groups[at - at % step_s].append(value)
    return {at: sum(group) / len(group) for at, group in groups.items()}
