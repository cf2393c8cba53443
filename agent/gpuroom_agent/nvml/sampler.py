"""The child process that reads NVML: memory at 10 Hz, and the dear process lists only as often as they matter.

Run as `python -m gpuroom_agent.nvml.sampler BOARD_FD [--once]`. Frames go to standard output.
"""

import contextlib
import sys
import time
from collections.abc import Callable

import msgspec

from gpuroom_agent.clock import uptime_s
from gpuroom_agent.nvml import causes
from gpuroom_agent.nvml.frames import (
    FRAME_LENGTH,
    OUTSIDE,
    WHOLE_DRIVER,
    Board,
    Condition,
    DriverFault,
    Frame,
    Inventory,
    Tick,
    XidEvent,
)
from gpuroom_agent.nvml.gateway import Card, Driver
from gpuroom_agent.nvml.station import Station
from gpuroom_core.report import MAX_GPUS

SAMPLE_EVERY_S = 0.1
_FLUSH_EVERY_S = 1.0
_SURVEY_EVERY_S = 4.0
# Routine lists wait for the next tick once this much of one is spent, so that they hide no short spike.
_CHORES_BUDGET_S = 0.04
# Memory reads may take this share of the time; with a slower driver the rate falls.
_DUTY_RATIO = 0.25


class Sampler:
    def __init__(self, driver: Driver, board: Board, send: Callable[[Frame], None]) -> None:
        self._driver, self._board, self._send = driver, board, send
        self._stations: list[Station] = []
        self._inventory: Inventory | None = None
        self._condition: Condition | None = None
        self._frame = Frame()
        self._read_s = 0.0

    def run(self, *, once: bool) -> None:
        surveyed_at = flushed_at = -_SURVEY_EVERY_S
        due_at = uptime_s()
        while not self._board.must_leave():
            now = uptime_s()
            if now - surveyed_at >= _SURVEY_EVERY_S:
                self._survey()
                surveyed_at, now = now, uptime_s()
            urgent = self._tick(now)
            every_s = max(SAMPLE_EVERY_S, min(2.0, round(self._read_s / _DUTY_RATIO, 1)))
            if urgent or now - flushed_at >= _FLUSH_EVERY_S:
                self._flush(now, every_s)
                flushed_at = now
            if once:
                return
            self._board.enter(OUTSIDE)
            now = uptime_s()
            due_at = max(due_at + every_s, now)
            time.sleep(due_at - now)

    def _survey(self) -> None:
        """Find the GPUs again: they can appear, vanish, recover or be renumbered."""
        self._board.enter(WHOLE_DRIVER)
        known = {station.key: station for station in self._stations if station.card}
        stations: list[Station] = []
        for index in range(min(self._driver.count(), MAX_GPUS)):
            if self._board.skipped(index):
                stations.append(Station.absent(index))
                continue
            self._board.enter(index)
            try:
                card = self._driver.open(index)
            except Exception as error:
                stations.append(Station.absent(index, error))
                continue
            for part in (card, *card.instances()):
                stations.append(known.get(Station.key_of(part)) or self._station_for(part, stations))
        self._stations = stations[:MAX_GPUS]
        self._announce()

    def _station_for(self, card: Card, earlier: list[Station]) -> Station:
        card.describe()
        if card.device.mig_index is None:
            self._driver.listen_for_xids(card)
            peers = (s.card for s in earlier if s.card and s.device.mig_index is None)
            if peer := next((peer for peer in peers if card.has_nvlink_to(peer)), None):
                if peer.device.nvlink_group is None:
                    peer.device.nvlink_group = peer.device.index
                card.device.nvlink_group = peer.device.nvlink_group
        station = Station(card.device, card)
        station.read_memory()
        return station

    def _announce(self) -> None:
        """Events refer to devices by position, so a changed inventory starts a new frame."""
        errors = [station.error for station in self._stations]
        if errors and all(errors) and not any(e and causes.error_code(e) == causes.GPU_IS_LOST for e in errors):
            # Only a new process, which loads the library afresh, may do better.
            raise next(error for error in errors if error)
        devices = [msgspec.structs.replace(station.device) for station in self._stations]
        inventory = Inventory(self._driver.version, devices, [causes.cause_of(e) if e else None for e in errors])
        if inventory != self._inventory:
            if self._frame.events or self._frame.inventory:
                self._send(self._frame)
            self._inventory, self._frame = inventory, Frame(inventory)

    def _tick(self, now: float) -> bool:
        enter, changed = self._board.enter, False
        for station in self._stations:
            enter(station.device.index)
            changed |= station.read_memory()
        self._read_s += (uptime_s() - now - self._read_s) / 10
        if changed:
            self._survey()  # A handle that fails may only mean that a MIG instance was removed.
        events = self._frame.events
        events.append(Tick(now, [station.used_bytes for station in self._stations]))
        urgent = self._frame.inventory is not None
        due = [(position, station) for position, station in enumerate(self._stations) if station.is_due(now)]
        for position, station in sorted(due, key=lambda entry: (not entry[1].jumped, entry[1].listed_at)):
            if station.jumped or self._condition is None or uptime_s() - now < _CHORES_BUDGET_S:
                enter(station.device.index)
                found, news = station.examine(now, position)
                events += found
                urgent |= news
        return urgent

    def _flush(self, now: float, every_s: float) -> None:
        self._board.enter(WHOLE_DRIVER)
        for _ in range(64):
            if (xid := self._driver.next_xid()) is None:
                break
            index = next((station.device.index for station in self._stations if station.address == xid[0]), None)
            positions = (position for position, station in enumerate(self._stations) if station.device.index == index)
            self._frame.events += [XidEvent(now, position, xid[1]) for position in positions]
        condition = Condition(every_s, [f"{reading}: {cause}" for reading, cause in sorted(self._driver.gaps.items())])
        if condition != self._condition:
            self._condition = condition
            self._frame.events.append(condition)
        self._board.enter(OUTSIDE)
        self._send(self._frame)
        self._frame = Frame()


def _send(frame: Frame) -> None:
    body = msgspec.msgpack.encode(frame)
    sys.stdout.buffer.write(FRAME_LENGTH.pack(len(body)) + body)
    sys.stdout.buffer.flush()


def main() -> int:
    board, driver = Board(int(sys.argv[1])), None
    try:
        board.enter(WHOLE_DRIVER)
        driver = Driver()
        Sampler(driver, board, _send).run(once="--once" in sys.argv)
    except BrokenPipeError:
        pass
    except Exception as error:
        cause = causes.cause_of(error)
        if causes.error_code(error) == causes.UNKNOWN:
            cause = f"driver unreachable: {cause}; in a container, restart the container"
        with contextlib.suppress(BrokenPipeError):
            _send(Frame(None, [DriverFault(cause)]))
        return 1
    finally:
        if driver:
            board.enter(WHOLE_DRIVER)
            driver.close()
    return 0


if __name__ == "__main__":
    sys.exit(main())
