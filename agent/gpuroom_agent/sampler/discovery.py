"""Find the GPUs and MIG instances. They can appear, disappear, recover or be renumbered at any time."""

from collections.abc import Collection
from time import monotonic

from msgspec import structs

from gpuroom_agent.drivers.nvidia import errors
from gpuroom_agent.drivers.nvidia.nvml import Driver, NvmlDevice
from gpuroom_agent.sampler.device_poller import DevicePoller
from gpuroom_agent.sampler.status import WHOLE_DRIVER, SamplerStatus
from gpuroom_core.tracking.events import DeviceList
from gpuroom_core.wire.report import MAX_GPUS


class Discovery:
    def __init__(
        self, driver: Driver, status: SamplerStatus, skipped: Collection[int], main_indices: Collection[int]
    ) -> None:
        self._driver, self._status, self._skipped, self._main_indices = driver, status, skipped, main_indices
        self.pollers: list[DevicePoller] = []
        self.index_by_address: dict[int, int] = {}  # of the handles that were registered for Xids

    def refresh(self) -> DeviceList:
        """Keeps the pollers of the devices that have not changed. The result's time is 0."""
        self._status.enter(WHOLE_DRIVER)
        known = {poller.key: poller for poller in self.pollers if poller.gpu}
        pollers: list[DevicePoller] = []
        for index in range(min(self._driver.count(), MAX_GPUS)):
            if index in self._skipped:
                pollers.append(DevicePoller.absent(index))
                continue
            self._status.enter(index)
            began_at = monotonic()
            try:
                gpu = self._driver.open(index)
            except Exception as error:
                pollers.append(DevicePoller.absent(index, error))
                continue
            if not self.pollers:
                self._status.note_open(monotonic() - began_at)
            for part in (gpu, *gpu.instances()):
                pollers.append(known.get(DevicePoller.key_of(part)) or self._poller_for(part, pollers))
        self.pollers = pollers[:MAX_GPUS]
        return self._device_list()

    def _poller_for(self, gpu: NvmlDevice, earlier: list[DevicePoller]) -> DevicePoller:
        if gpu.device.mig_index is None:
            self.index_by_address[gpu.address] = gpu.device.index
            self._driver.listen_for_xids(gpu)
            peers = (s.gpu for s in earlier if s.gpu and s.device.mig_index is None)
            if peer := next((peer for peer in peers if gpu.has_nvlink_to(peer)), None):
                if peer.device.nvlink_group is None:
                    peer.device.nvlink_group = peer.device.index
                gpu.device.nvlink_group = peer.device.nvlink_group
        gpu.describe()
        poller = DevicePoller(gpu.device, gpu)
        poller.schedule.follows_changes = not self._main_indices or gpu.device.index in self._main_indices
        self._status.begin_call()
        poller.read_memory()
        return poller

    def _device_list(self) -> DeviceList:
        failures = [poller.error for poller in self.pollers]
        if failures and all(failures) and not any(e and errors.error_code(e) == errors.GPU_IS_LOST for e in failures):
            # All GPUs failed. Exit, because only a new process that loads the library again may succeed.
            raise next(error for error in failures if error)
        devices = [structs.replace(poller.device) for poller in self.pollers]
        faults = [errors.fault_of(error) if error else None for error in failures]
        return DeviceList(0.0, devices, faults, self._driver.version)
