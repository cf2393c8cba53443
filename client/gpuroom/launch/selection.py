"""Select GPUs for a request, and number them as the user's machine or container does."""

import contextlib
import os
from collections.abc import Callable

from msgspec import Struct, field, structs

from gpuroom.backends.backend import Backend, DriverReader
from gpuroom.backends.chooser import BackendChooser
from gpuroom.backends.own_claim import OwnClaim
from gpuroom.backends.server_claim_client import ServerClaimClient
from gpuroom.config.loading import node_name
from gpuroom.config.schema import ConfigFile
from gpuroom.launch.visibility import GpuQuery, VisibleGpu, allowed
from gpuroom.launch.waiting import RoomRequest, Waiter
from gpuroom.terminal.messages import print_stderr
from gpuroom_agent.ledger.folder import ClaimsFolder
from gpuroom_agent.processes.accounts import my_name
from gpuroom_core.errors import GpuroomError, NoRoom
from gpuroom_core.placement.claims import CLAIM_VARIABLE, PICK_TTL_S, RUN_TTL_S
from gpuroom_core.wire import api

_ALLOCATION_VARIABLES = ("SLURM_JOB_ID", "KUBERNETES_SERVICE_HOST")
# The caller has no GPUs, but its job can, for example in a container that it starts.
_FAULTS_OF_THE_CALLER_ALONE = ("no_library", "no_gpus", "no_permission")


class SelectionOptions(Struct):
    request: api.ClaimRequest  # its `node` is the one that the user named, if any
    inherited: str | None  # CUDA_VISIBLE_DEVICES
    any_node: bool = False
    here_only: bool = False  # the job will start on this machine
    lasts_with_job: bool = False  # this process stays with the job, so the claim needs no timer
    wait_s: float | None = None
    claim: bool = True
    as_uuids: bool = False
    among: list[str] | None = None  # UUIDs, if the launch itself allows only some GPUs

    @classmethod
    def of(
        cls,
        *,
        mem: str | None,
        count: int,
        model: str | None,
        pack: bool,
        exclusive: bool,
        as_uuids: bool,
        wait: float | None,
        node: str | None = None,
        no_claim: bool = False,
    ) -> "SelectionOptions":
        if pack and exclusive:
            raise GpuroomError("`pack` shares a GPU and `exclusive` does not. Give one of them.")
        request = api.ClaimRequest(
            mem, count, node, model, policy="exclusive" if exclusive else "pack" if pack else "spread"
        )
        return cls(request, os.environ.get("CUDA_VISIBLE_DEVICES"), wait_s=wait, claim=not no_claim, as_uuids=as_uuids)

    def tie_to_this_process(self, *, lasts_with_job: bool) -> None:
        """The job is this process or its descendant, so it starts on this machine."""
        self.here_only, self.lasts_with_job, self.request.pid = True, lasts_with_job, os.getpid()
        self.request.ttl_seconds = RUN_TTL_S if lasts_with_job else PICK_TTL_S


class Selection(Struct):
    own: OwnClaim
    server_claims: ServerClaimClient
    answer: api.Advice | api.Grant
    visible: str  # the value for CUDA_VISIBLE_DEVICES
    numbers: list[int]  # the GPUs' indices, as the job's machine or container has them
    seen: list[VisibleGpu]  # what this machine's driver shows; empty if the GPUs are elsewhere
    owner_pid: int = field(default_factory=os.getpid)

    @property
    def is_ours(self) -> bool:
        """False in a forked child, which has a copy of the selection but must not release the claim."""
        return self.owner_pid == os.getpid()

    @property
    def claim_id(self) -> str | None:
        return self.answer.id if isinstance(self.answer, api.Grant) else None

    def environment(self) -> dict[str, str]:
        variables = {"CUDA_VISIBLE_DEVICES": self.visible, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
        return variables | {CLAIM_VARIABLE: self.claim_id} if self.claim_id else variables

    def given_gpus(self) -> dict[str, tuple[str, str | None]]:
        """The node's label and the UUID for each entry of CUDA_VISIBLE_DEVICES."""
        return {
            name: (gpu.label, gpu.uuid) for name, gpu in zip(self.visible.split(","), self.answer.gpus, strict=True)
        }

    def release(self, outcome: api.Outcome | None = None) -> None:
        if self.claim_id and self.is_ours:
            self.server_claims.release(self.own, outcome)


class GpuSelector:
    def __init__(
        self,
        config: ConfigFile,
        gpu_query: GpuQuery | None,
        *,
        driver: DriverReader | None = None,
        warn: Callable[[str], None] = print_stderr,
    ) -> None:
        """`gpu_query` is None if the job is not for this machine."""
        self._config = config
        self._seen, self._driver_fault = gpu_query.result() if gpu_query else ([], None)
        self.chooser = BackendChooser(
            config, warn=warn, driver_fault=self._driver_fault, for_launch=True, driver=driver
        )

    def select(self, options: SelectionOptions, waiter: Waiter | None = None) -> Selection:
        own = OwnClaim(ClaimsFolder(), lasts_with_job=options.lasts_with_job)
        room_request, keeps_claim = RoomRequest(own, options.wait_s, waiter or Waiter()), False

        def question(backend: Backend) -> Selection:
            return self._select_with(backend, options, own, room_request)

        try:
            with contextlib.closing(self.chooser):
                chooser = self.chooser
                selection = (
                    question(chooser.server) if options.any_node else chooser.ask(question, options.request.node)
                )
            keeps_claim = options.claim
            return selection
        finally:
            # A caller that wants no claim still needs one to wait in the queue.
            if not keeps_claim:
                self.chooser.server.claims.give_up(own)

    def _select_with(
        self, backend: Backend, options: SelectionOptions, own: OwnClaim, room_request: RoomRequest
    ) -> Selection:
        request, seen = self._scope_request(backend, options)
        own.is_on_this_node = bool(seen) or backend is not self.chooser.server
        answer: api.Advice | api.Grant
        if options.claim:
            answer = room_request.claim(backend, request)
        elif options.wait_s:
            grant = room_request.claim(backend, request)
            answer = api.Advice(grant.node or "", grant.gpus, grant.cuda_visible_devices or "", grant.reasons)
        else:
            answer = backend.advise(request)
        own_numbers = {gpu.uuid: gpu.number for gpu in seen}
        numbers = [own_numbers.get(gpu.uuid or "?", gpu.index) for gpu in answer.gpus]
        names = [
            gpu.uuid if gpu.uuid and (options.as_uuids or gpu.mig_index is not None) else str(number)
            for gpu, number in zip(answer.gpus, numbers, strict=True)
        ]
        answer.cuda_visible_devices = ",".join(names)
        return Selection(own, self.chooser.server.claims, answer, answer.cuda_visible_devices, numbers, seen)

    def _scope_request(self, backend: Backend, options: SelectionOptions) -> tuple[api.ClaimRequest, list[VisibleGpu]]:
        """The request for the backend, and the caller's view of the GPUs if they are this machine's."""
        named = options.request.node
        if options.any_node:
            return structs.replace(options.request, user=my_name()), []
        own_uuids = {gpu.uuid for gpu in self._seen if gpu.uuid}
        # A container has its own host name, so GPU UUIDs identify the node more reliably than the name does.
        if own_uuids and named is None:
            return self._restrict_to_allowed(options, self._seen, node=None), self._seen
        node = named or node_name(self._config)
        gpus = backend.gpus(node)
        if own_uuids.intersection(gpu.uuid for gpu in gpus):
            return self._restrict_to_allowed(options, self._seen, node), self._seen
        if gpus and (own_uuids or not self.chooser.is_this_node(named)):
            if options.here_only and own_uuids:
                raise GpuroomError(f"The job starts on this machine, and {node} is another. Run it there, over ssh.")
            if not options.here_only:
                return structs.replace(options.request, user=my_name()), []
        # The agent's long-lived process can still read a driver on which a new job would fail.
        if gpus and self._driver_fault and self._driver_fault.code not in _FAULTS_OF_THE_CALLER_ALONE:
            raise NoRoom("no_room", [f"A new job cannot use this machine's GPUs: {self._driver_fault.sentence}."])
        listed = [VisibleGpu(gpu.index, gpu.uuid or "", gpu.name or "") for gpu in gpus]
        if options.inherited is None or not listed:
            return structs.replace(options.request, node=node, user=my_name()), listed
        return self._restrict_to_allowed(options, listed, node), listed

    def _restrict_to_allowed(
        self, options: SelectionOptions, seen: list[VisibleGpu], node: str | None
    ) -> api.ClaimRequest:
        usable = allowed(seen, options.inherited)
        if not usable and options.inherited is not None:
            reason = f"CUDA_VISIBLE_DEVICES is '{options.inherited}', which allows no GPU. Unset it to use any."
            raise NoRoom("never_fits", [reason])
        uuids = [gpu.uuid for gpu in usable if gpu.uuid and (options.among is None or gpu.uuid in options.among)]
        among = uuids if uuids or options.inherited is not None else None
        outside = options.inherited is None and not any(name in os.environ for name in _ALLOCATION_VARIABLES)
        return structs.replace(options.request, node=node, uuids=among, outside_allocation=outside, user=my_name())
