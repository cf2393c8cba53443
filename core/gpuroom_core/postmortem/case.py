"""Everything that is known about how one job ended."""

from collections.abc import Sequence

from msgspec import Struct

from gpuroom_core.postmortem.final_usage import FinalUsage, measure_final_usage
from gpuroom_core.postmortem.inside_usage import InsideUsage, measure_inside_usage
from gpuroom_core.wire.failure import Failure
from gpuroom_core.wire.report import ClaimAtEnd, Ending, Gpu
from gpuroom_core.wire.run_facts import RunFacts

FULL_RATIO = 0.9


class Case(Struct):
    ending: Ending | None
    status: int | None  # in the shell's form
    failure: Failure | None
    gpus: Sequence[Gpu]  # those that the job was given, or else those that it could see
    facts: RunFacts
    is_wrapped: bool  # whether `run` or `watch` looked at it
    log_was_read: bool
    final: FinalUsage | None  # as the driver saw it
    inside: InsideUsage | None  # as the probe saw it

    @classmethod
    def of(
        cls,
        ending: Ending | None,
        status: int | None = None,
        logged: Failure | None = None,
        *,
        gpus: Sequence[Gpu] = (),
        facts: RunFacts | None = None,
        log_was_read: bool = False,
    ) -> "Case":
        known = facts or RunFacts()
        if logged is None and ending and ending.logged_oom:
            logged = Failure("gpu_oom", "the job", "")  # The agent sends no text and no figures of the error.
        # The probe saw the error itself, so a log adds to it only if the probe did not recognise the error.
        trusted = (
            known.failure
            if known.oom or (known.uncaught and known.failure and known.failure.kind != "other_error")
            else None
        )
        failure = trusted or logged or known.failure
        # Each rank has a recording of its own, and only that of the GPU with the OOM can explain it.
        inside = known.allocator if known.oom else None
        elsewhere = ending and inside and not inside.is_on(ending.device.label, ending.device.uuid)
        final = measure_final_usage(ending) if ending and not elsewhere else None
        was_read = log_was_read or logged is not None or known.read_stderr
        return cls(
            ending,
            status,
            failure,
            gpus or known.gpus,
            known,
            facts is not None,
            was_read,
            final,
            measure_inside_usage(known),
        )

    @property
    def met_limit_bytes(self) -> int | None:
        """The job's `--mem`, if `run --limit` ended the job there."""
        return self.facts.limit_bytes if self.facts.met_limit else None

    @property
    def met_a_cap(self) -> bool:
        """Whether a cap refused the request, be it that of `run --limit` or one that the job has set."""
        return self.facts.met_limit or bool(self.failure and self.failure.met_own_limit)

    @property
    def usable_bytes(self) -> int | None:
        """Of the largest GPU that the job had."""
        return max((gpu.device.usable_bytes or 0 for gpu in self.gpus), default=0) or None

    @property
    def gpu_label(self) -> str | None:
        """The GPU on which the job failed, as the node numbers it."""
        if self.facts.oom and self.facts.allocator:
            return self.facts.allocator.gpu_label
        number = self.failure.gpu if self.failure else None
        if self.ending and (number is None or len(self.gpus) <= 1 or self.is_on_another_gpu):
            return self.ending.device.label
        is_given = self.is_wrapped and number is not None and number < len(self.gpus)
        return self.gpus[number or 0].device.label if is_given else None

    @property
    def is_on_another_gpu(self) -> bool:
        """Whether the job used a GPU that it was not given."""
        given = [gpu.device for gpu in self.gpus]
        if self.facts.oom and (inside := self.facts.allocator):
            return bool(given) and not any(inside.is_on(device.label, device.uuid) for device in given)
        return bool(given and self.ending and self.ending.device.uuid not in {device.uuid for device in given})

    @property
    def claim(self) -> ClaimAtEnd | None:
        """On the GPU where the job failed. If the error does not name that, on the one where it lacked the most."""
        known = [*self.facts.claims, *([self.ending.claim] if self.ending and self.ending.claim else [])]
        if self.facts.oom or (self.failure and self.failure.gpu is not None):
            known = [each for each in known if self.gpu_label in (None, each.gpu_label)]
        return max(known, key=lambda each: (bool(each.overruns), each.missing_bytes), default=None)

    @property
    def was_placed(self) -> bool:
        """Whether gpuroom chose the job's GPUs."""
        return bool((self.is_wrapped and self.gpus) or (self.ending and self.ending.process.identity.claim_id))

    @property
    def full_gpus(self) -> list[Gpu]:
        return [
            gpu for gpu in self.gpus if (gpu.peak_bytes or 0) >= FULL_RATIO * (gpu.device.usable_bytes or float("inf"))
        ]
