"""What is wrong with a GPU, a driver or a node: a code for programs, and its sentence for people.

Code must branch on the code, never on the sentence. Reports and answers carry both, because 512f7a3 reads only the
sentence, and because a peer can show the sentence of a code that it does not know.
"""

from typing import NamedTuple

# `{}` is filled in from the fault's details.
_SENTENCES = {
    # Errors that the driver returns.
    "no_library": (
        "no NVIDIA driver was found (libnvidia-ml.so.1); install it, or start the container with `--gpus all`"
    ),
    "driver_not_loaded": "the NVIDIA driver is not loaded; run `modprobe nvidia`, or reinstall the driver",
    "version_mismatch": "driver and library version mismatch, as after an upgrade; reboot, or reload the kernel module",
    "no_permission": "no permission; run the agent as root, or give it access to /dev/nvidia*",
    "not_supported": "not supported by this GPU or driver",
    "driver_too_old": "this driver is too old to have the call",
    "gpu_lost": "the GPU is lost (it has fallen off the bus); reset it or reboot",
    "unknown_error": "the driver answers 'unknown error'",
    "driver_unreachable": (
        "driver unreachable: the driver answers 'unknown error'; in a container, restart the container"
    ),
    "nvml_error": "NVML error {}",
    # Other ways in which the driver fails.
    "hidden_binding": (
        "an old `pynvml` package hides NVIDIA's own; run `pip uninstall pynvml`, or give gpuroom its own venv"
    ),
    "invalid_answer": "the driver's answer made no sense ({})",
    "impossible_figures": "the driver gives impossible figures, which are dropped",
    "garbled_lists": "drivers 535.43 to 535.85 garble them; upgrade the driver",
    "driver_hangs": "the driver does not answer (a call blocks); reboot if it lasts",
    "driver_crashes": "the driver library crashes; reinstall the driver",
    "new_process_fails": "new jobs cannot start: {}",
    "slow_start": (
        "{} is slow to start, and gpuroom is waiting for it; persistence mode (`sudo nvidia-smi -pm 1`) avoids this"
    ),
    "slow_lists": "the driver is slow, so they can be more than {} s old",
    "no_gpus": "the driver lists no GPU",
    "card_not_listed": "the node has an NVIDIA card, but the driver lists none; look for NVRM errors in `dmesg`",
    "no_nvidia_card": "the node has no NVIDIA card; for AMD cards, use `gpuroom agent --from URL`",
    # Why an exporter gives no figures. The first detail is its URL.
    "exporter_down": "the exporter at {} does not answer ({}); check that it runs, and the URL after --from",
    "exporter_login": (
        "the exporter at {} refuses the request (HTTP {}); set GPUROOM_EXPORTER_TOKEN, or GPUROOM_EXPORTER_USER and "
        "GPUROOM_EXPORTER_PASSWORD"
    ),
    "exporter_wrong_page": (
        "{} gives no GPU metrics ({}); --from needs the /metrics page of dcgm-exporter (usually on port 9400) or of "
        "AMD's device-metrics-exporter (port 5000)"
    ),
    "exporter_empty": "the exporter at {} shows no GPU's memory; read its log, and check its list of counters",
    "exporter_frozen": "the figures at {} are more than {} old; restart the exporter",
    "exporter_several_hosts": "{} shows several hosts ({}); start one agent for each, and name its host with --node",
    "exporter_other_host": "{} now shows other hosts ({}); give --from one node's exporter, not a load balancer",
    # Why an exporter lacks a reading.
    "exporter_cannot_know": "the figures come from {}, so both are unknown",
    "not_exported": "{} gives no value",
    "no_profiling_counter": "for MIG, dcgm-exporter needs the counter DCGM_FI_PROF_GR_ENGINE_ACTIVE",
    # Why one GPU is unhealthy.
    "gpu_hangs": "it does not answer (a driver call blocks); reset it or reboot",
    "gpu_crashes": "the driver library crashes when asked about it; reset it or reboot",
    "gpu_missing": "the driver no longer lists it",
    "gpu_not_exported": "the exporter no longer lists it",
    "exported_unhealthy": "the exporter calls it unhealthy",
    "parent_unreadable": "its parent GPU cannot be read",
    "fatal_xid": "the driver reported {}; reboot, or reset it under `drain --release`",
    "ecc_errors": "its memory has uncorrected ECC errors; reset the GPU or reboot",
    "needs_recovery": "the driver advises a reset or a reboot",
    # Why no job is sent to a GPU or a node.
    "stale": "stale: no report for {}",
    "driver_fault": "{}",
    "unhealthy": "unhealthy: {}",
    "drained": "drained{}",
    "partitioned": "split into MIG instances, so jobs are sent to those",
    "memory_unknown": "its memory is unknown",
    "compute_prohibited": "its compute mode is 'prohibited'",
    "exclusive_process": "in exclusive-process mode, and taken",
    "claimed_exclusively": "claimed exclusively by {}",
    "reserved": "held back for an earlier request by {}",
    # Problems of a node that still reports.
    "driver_released": "its agent is told to let go of the driver; `gpuroom drain --undo` resumes",
    "name_conflict": "two agents use this name, and the second is refused; give it another with --node",
    "wrong_clock": "its clock is {} {} the server's; turn on NTP",
    "slow_driver": "its driver is slow, so memory is read only every {} s",
    "dropped_reports": "its agent has dropped {} reports, so its history has gaps",
    "missing_reading": "no {}",
}


class Fault(NamedTuple):
    code: str
    details: tuple[str, ...] = ()

    @property
    def sentence(self) -> str:
        return _SENTENCES[self.code].format(*self.details)


class MissingReading(NamedTuple):
    """A reading that the driver refuses to give, such as "power", and why."""

    reading: str
    fault: Fault

    @property
    def code(self) -> str:
        return "no_" + self.reading.lower().replace(" ", "_")

    @property
    def sentence(self) -> str:
        return f"{self.reading}: {self.fault.sentence}"


def no_readings_yet(reason: Fault) -> MissingReading:
    return MissingReading("readings yet", reason)


def code_of(fault: Fault | None) -> str | None:
    return fault.code if fault else None


def sentence_of(fault: Fault | None) -> str | None:
    return fault.sentence if fault else None
