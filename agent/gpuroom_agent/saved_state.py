"""What the agent remembers across a restart: its tracker, and how its clock relates to the server's."""

import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from gpuroom_agent.clock import boot_epoch_s
from gpuroom_agent.private_files import write_private
from gpuroom_core.tracking.device import DeviceTrack
from gpuroom_core.tracking.tracker import Tracker

if TYPE_CHECKING:  # `pick` imports this module if there is no server, and must start quickly.
    from gpuroom_agent.saved_totals import SavedTotals

log = logging.getLogger(__name__)

_VERSION = 1


class _Header(msgspec.Struct):
    version: int = 1


class SavedState(msgspec.Struct):
    """State format 1."""

    agent: str
    boot: str
    boot_epoch_s: float
    tracker: Tracker
    clock_offset_s: float | None = None
    dropped_reports: int = 0
    version: int = _VERSION
    instance: str | None = None  # of the agent that saved it


def boot_id() -> str:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return "unknown"


def fresh_tracker(node: str) -> Tracker:
    return Tracker(f"{node}/{boot_id()}")


def load_state(
    path: Path, node: str, totals: "SavedTotals | None" = None, *, is_this_machine: bool = True
) -> SavedState:
    state = SavedState(os.urandom(8).hex(), boot_id(), boot_epoch_s(), fresh_tracker(node))
    try:
        content = path.read_bytes()
        if (version := msgspec.msgpack.decode(content, type=_Header).version) > _VERSION:
            kept = path.replace(f"{path}.v{version}")
            log.warning("A newer release wrote the state in %s. The peaks of running jobs are learned anew.", kept)
            return state
        saved = msgspec.msgpack.decode(content, type=SavedState)
    except FileNotFoundError:
        return state
    except (OSError, ValueError, msgspec.DecodeError) as error:
        log.warning("Cannot read %s (%s). The peaks of running jobs are learned anew.", path, error)
        return state
    # If an older release has run in between, it has left the totals as they were, and they are out of date.
    if totals and totals.instance == saved.instance:
        saved.tracker.jobs = totals.jobs
    if saved.boot == state.boot or not is_this_machine:
        saved.tracker.jobs.was_stopped = True
        return saved
    # The reboot ended every job. Keep their recordings, because a crash may have caused the reboot.
    state.tracker.jobs.unsent = saved.tracker.jobs.end_all()
    for track in saved.tracker.gpus.values():
        track.end_all(max((process.seen_at for process in track.processes.values()), default=0.0))
        state.tracker.endings += track.endings
        # Remember the GPU, so that it is reported as missing if it does not return after the reboot.
        known = DeviceTrack(track.device, state.tracker.salt, missing_since=track.missing_since)
        state.tracker.gpus[track.device.uuid] = known
    return state


def save_state(path: Path, state: SavedState) -> None:
    try:
        write_private(path, msgspec.msgpack.encode(state))
    except OSError as error:
        log.warning("Cannot save %s: %s", path, error.strerror)
