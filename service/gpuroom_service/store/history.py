"""Memory and utilisation history. Ingest only appends to a journal, which is compacted into blocks node by node."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa

from gpuroom_core.units import KIB, MINUTE_S
from gpuroom_core.wire.report import Envelope
from gpuroom_service.settings import Retention
from gpuroom_service.store.blocks import (
    TIERS_S,
    Points,
    Segment,
    block_start,
    cut_run,
    join_runs,
    merge,
    repack,
    seconds_of,
    unpack,
)
from gpuroom_service.store.database import in_chunks, lock, upsert, write_rows
from gpuroom_service.store.schema import blocks, journal
from gpuroom_service.store.utilization_blocks import Percentages, means, repack_utilization, unpack_utilization

COMPACT_AFTER_S = 5 * MINUTE_S
# A compaction blocks the writer, so a backlog is compacted in small parts.
_COMPACT_ROWS, _COMPACT_BYTES = 400, 256 * KIB
_MAX_SLOTS_READ = 25_000

_decode_envelopes = msgspec.msgpack.Decoder(list[Envelope]).decode
# These are built once, because building a statement costs more than running it.
_APPEND = sa.insert(journal)
_OLDEST = sa.select(journal.c.node, journal.c.received_at).order_by(journal.c.id).limit(1)
_SIZES = (
    sa.select(journal.c.id, sa.func.length(journal.c.envelopes))
    .where(journal.c.node == sa.bindparam("node"))
    .order_by(journal.c.id)
    .limit(_COMPACT_ROWS)
)
_CHOSEN = journal.c.id.in_(sa.bindparam("ids", expanding=True))
_SELECT_CHOSEN, _DELETE_CHOSEN = sa.select(journal.c.envelopes).where(_CHOSEN), sa.delete(journal).where(_CHOSEN)
_BLOCKS = sa.select(blocks).where(
    blocks.c.uuid.in_(sa.bindparam("uuids", expanding=True)),
    blocks.c.step_s.in_(TIERS_S),
    blocks.c.start.in_(sa.bindparam("starts", expanding=True)),
)


def kept_s(retention: Retention) -> dict[int, float]:
    return dict(zip(TIERS_S, (retention.seconds_s, retention.minutes_s, retention.hours_s), strict=True))


def append(connection: sa.Connection, envelopes: dict[str, list[Envelope]], now: float) -> None:
    rows = [
        {"node": node, "received_at": now, "envelopes": msgspec.msgpack.encode(own)}
        for node, own in envelopes.items()
        if own
    ]
    write_rows(connection, _APPEND, rows)


def journal_age_s(connection: sa.Connection, now: float) -> float:
    oldest = connection.execute(_OLDEST).first()
    return now - oldest.received_at if oldest else 0


def is_compaction_due(age_s: float) -> bool:
    """A negative age means that the clock was set back. Such a row must not block the ones behind it."""
    return not 0 <= age_s < COMPACT_AFTER_S


def compact_oldest(connection: sa.Connection, now: float, retention_time: float, retention: Retention) -> float | None:
    """Compact the journal of the node that has waited longest. Returns its wait in seconds, or None if none is due."""
    lock(connection, "fold")
    oldest = connection.execute(_OLDEST).first()
    if oldest is None or not is_compaction_due(now - oldest.received_at):
        return None
    ids: list[int] = []
    budget_bytes = _COMPACT_BYTES
    for row_id, size_bytes in connection.execute(_SIZES, {"node": oldest.node}).all():
        if budget_bytes > 0:
            ids.append(row_id)
            budget_bytes -= size_bytes
    by_uuid: dict[str, list[Envelope]] = defaultdict(list)
    for packed in connection.scalars(_SELECT_CHOSEN, {"ids": ids}).all():
        for envelope in _decode_envelopes(packed):
            by_uuid[envelope.uuid].append(envelope)
    _store(connection, by_uuid, retention_time, retention)
    connection.execute(_DELETE_CHOSEN, {"ids": ids})
    return float(now - oldest.received_at)


def _store(connection: sa.Connection, by_uuid: dict[str, list[Envelope]], now: float, retention: Retention) -> None:
    runs = [run for envelopes in by_uuid.values() for run in join_runs(envelopes)]
    changes: dict[tuple[str, int, int], list[Segment]] = defaultdict(list)
    for step_s, keep_s in kept_s(retention).items():
        for run in runs:
            for start, segment in cut_run(run, step_s):
                if start >= block_start(now - keep_s, step_s):
                    changes[run.uuid, step_s, start].append(segment)
    if not changes:
        return
    uuids, starts = ([*{key[part] for key in changes}] for part in (0, 2))
    wanted = ({"uuids": some, "starts": times} for some in in_chunks(uuids) for times in in_chunks(starts))
    found = (row for values in wanted for row in connection.execute(_BLOCKS, values).all())
    stored = {(row.uuid, row.step_s, row.start): (row.points, row.utilization) for row in found}
    utilizations = {
        uuid: repack_utilization(envelopes, {key[1:]: old[1] for key, old in stored.items() if key[0] == uuid})
        for uuid, envelopes in by_uuid.items()
    }
    rows = []
    for (uuid, step_s, start), own in changes.items():
        points, utilization = stored.get((uuid, step_s, start), (None, None))
        utilization = utilizations[uuid].get((step_s, start), utilization)
        rows.append(
            {"uuid": uuid, "step_s": step_s, "start": start, "points": repack(points, own), "utilization": utilization}
        )
    write_rows(connection, upsert(connection, blocks, ("points", "utilization")), rows)


def tier_for(span: tuple[float, float], now: float, retention: Retention) -> int:
    """The step of the finest tier that covers the span."""
    since, until = span
    reaching = (step_s for step_s, keep_s in kept_s(retention).items() if since >= now - keep_s - step_s)
    return next((step_s for step_s in reaching if (until - since) / step_s <= _MAX_SLOTS_READ), TIERS_S[-1])


def read(
    connection: sa.Connection, node: str, uuid: str, span: tuple[float, float], tier_s: int, step_s: int
) -> Points:
    """`step_s` is a multiple of `tier_s`. Coarser steps keep every peak."""
    first, until = span[0] - span[0] % tier_s, span[1]
    points: Points = {}
    # Read the journal first. If a compaction runs between the two reads, its data is then read twice instead of missed.
    for envelope in _journal_of(connection, node, [uuid]):
        merge(points, (point for point in seconds_of(envelope) if first <= point[0] <= until), step_s)
    for row in _blocks_of(connection, [uuid], span, tier_s):
        merge(points, (point for point in unpack(row.points, row.start, tier_s) if first <= point[0] <= until), step_s)
    return dict(sorted(points.items()))


def read_utilization(
    connection: sa.Connection, node: str, uuids: Collection[str], span: tuple[float, float], tier_s: int
) -> dict[str, Percentages]:
    """By UUID, in the tier's own steps."""
    seconds: dict[str, Percentages] = {uuid: {} for uuid in uuids}
    for envelope in _journal_of(connection, node, uuids):
        if (percent := envelope.utilization_percent) is not None:
            seconds[envelope.uuid] |= dict.fromkeys(
                range(envelope.start, envelope.start + len(envelope.min_bytes)), percent
            )
    found = {uuid: means(own.items(), tier_s) for uuid, own in seconds.items()}
    # A step that is in both has most of its time in the block.
    for row in _blocks_of(connection, uuids, span, tier_s):
        if row.utilization:
            found[row.uuid] |= unpack_utilization(row.utilization, row.start, tier_s)
    first = span[0] - span[0] % tier_s
    return {uuid: {at: value for at, value in own.items() if first <= at <= span[1]} for uuid, own in found.items()}


def _journal_of(connection: sa.Connection, node: str, uuids: Collection[str]) -> Iterator[Envelope]:
    for packed in connection.scalars(sa.select(journal.c.envelopes).where(journal.c.node == node)).all():
        yield from (envelope for envelope in _decode_envelopes(packed) if envelope.uuid in uuids)


def _blocks_of(
    connection: sa.Connection, uuids: Collection[str], span: tuple[float, float], tier_s: int
) -> Sequence["sa.Row[Any]"]:
    within = blocks.c.start.between(block_start(span[0], tier_s), int(span[1]))
    return connection.execute(
        sa.select(blocks).where(blocks.c.uuid.in_(uuids), blocks.c.step_s == tier_s, within)
    ).all()
