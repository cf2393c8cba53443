"""Read this machine's driver on a thread, and pass each observation on. One sampler serves all jobs of a process."""

import contextvars
import threading
import time
from collections.abc import Callable, Collection

from gpuroom.backends.local_node import open_local_monitor
from gpuroom.launch.own_errors import harmless
from gpuroom.launch.threads import start_thread
from gpuroom.launch.visibility import VisibleGpu
from gpuroom_agent.monitor import Observation
from gpuroom_core.wire.faults import Fault
from gpuroom_core.wire.report import Ending, Reading

_POLL_S = 0.25
_JOIN_S = 5.0  # The thread ends within a poll, unless the machine is overloaded.
Listener = Callable[[Observation], None]


class NodeWatch:
    def __init__(self, node: str, main_indices: Collection[int] = (), *, needs_driver: bool = False) -> None:
        """If there are `main_indices`, the processes of the other GPUs are listed less often.

        Without `needs_driver`, it stops if there is no driver, because each new try starts a sampler process.
        """
        self._monitor = open_local_monitor(node, main_indices)
        self.now, self._needs_driver = self._monitor.source.now, needs_driver
        self.latest: Observation | None = None
        self._listeners: dict[Listener, contextvars.Context] = {}
        self._observed, self._stop = threading.Condition(), threading.Event()
        self._thread = start_thread("node watch", self._run)

    def add_listener(self, listener: Listener) -> None:
        """It is called on one thread at a time. If it raises an error, it is not called again."""
        with self._observed:
            self._listeners[listener] = contextvars.copy_context()

    def remove_listener(self, listener: Listener) -> None:
        with self._observed:
            self._listeners.pop(listener, None)

    def wait_until(self, condition: Callable[[], object], timeout_s: float | None) -> None:
        """The condition is checked after each observation."""
        with self._observed:
            self._observed.wait_for(lambda: self._stop.is_set() or condition(), timeout_s)

    def observe_now(self) -> Observation | None:
        """Pass on all that the sampler has sent so far. None if it has not yet read every GPU."""
        with self._observed:
            if self._monitor.ready and not self._stop.is_set():
                self._publish()
            return self.latest

    def endings_if_ended(self, process_ids: Collection[str]) -> list[Ending]:
        with self._observed:
            tracks = self._monitor.tracker.gpus.values()
            return [ending for track in tracks for ending in track.endings_if_ended(self.now(), process_ids)]

    def close(self) -> None:
        """It can be called twice."""
        self._stop.set()
        self._thread.join(_JOIN_S)
        self._monitor.close()

    def _run(self) -> None:
        monitor, has_read_driver = self._monitor, False
        with harmless("reading the driver"):
            while not self._stop.is_set():
                events = monitor.source.poll(max(0.0, min(_POLL_S, monitor.due_in_s())) if monitor.ready else _POLL_S)
                with self._observed:
                    monitor.apply(events or ())
                    if not monitor.ready or monitor.due_in_s() > 0:
                        continue
                    reading = self._publish().reading
                has_read_driver |= any(gpu.used_bytes is not None for gpu in reading.gpus)
                if reading.driver_fault_code not in (None, "driver_hangs") and not (
                    has_read_driver or self._needs_driver
                ):
                    monitor.close()
                    break
        with self._observed:
            self._stop.set()
            self._observed.notify_all()

    def _publish(self) -> Observation:
        observation = self.latest = self._monitor.take()
        for listener, context in list(self._listeners.items()):
            if not context.run(_call, listener, observation):
                del self._listeners[listener]
        self._observed.notify_all()
        return observation


def _call(listener: Listener, observation: Observation) -> bool:
    with harmless("watching the job's memory"):
        listener(observation)
        return True
    return False


class SharedDriver:
    """Lets a selector of GPUs use a watch's readings, so that it starts no process of its own."""

    def __init__(self, watch: NodeWatch) -> None:
        self._watch = watch

    def read(self, watch_s: float = 0.0) -> Observation:
        time.sleep(watch_s)
        self._watch.wait_until(lambda: self._watch.latest, None)  # The source itself gives up on a driver that hangs.
        hung = Fault("driver_hangs")
        unread = Reading([], driver_fault=hung.sentence, driver_fault_code=hung.code)
        return self._watch.latest or Observation(self._watch.now(), unread, [], [])

    def result(self) -> tuple[list[VisibleGpu], Fault | None]:
        """The GPUs, as `VisibleGpuQuery` gives them. If there are none, the selector finds the reason with `read`."""
        devices = (gpu.device for gpu in self.read().reading.gpus)
        return [VisibleGpu(device.index, device.known_uuid or "", device.name or "") for device in devices], None

    def close(self) -> None:
        """The watch goes on."""
