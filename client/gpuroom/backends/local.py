"""Take claims with no server, by the same placement code."""

import os
import time

from msgspec import structs

from gpuroom.backends.claim_files import ClaimFiles
from gpuroom.backends.local_node import LocalNode
from gpuroom.errors import NoRoom
from gpuroom_core.placement.claims import Claim
from gpuroom_core.placement.decision import decide, try_grant
from gpuroom_core.placement.room import node_capacity
from gpuroom_core.views import gpu_view, grant_view, visible_devices
from gpuroom_core.wire import api


class LocalBackend:
    def __init__(self, node: str, *, managed: bool) -> None:
        self._node, self._files, self._managed = LocalNode(node, patient=True), ClaimFiles(), managed
        self.pause(0)
        self._claim: Claim | None = None

    @property
    def driver_fault(self) -> str | None:
        """Why no GPU at all can be read."""
        return None if self._reading.gpus else self._reading.driver_fault

    def advise(self, request: api.ClaimRequest) -> api.Advice:
        now = time.time()
        claims = self._files.live(now)
        node = node_capacity(self._node.name, self._reading, claims, {})
        decision = decide(request.wish(), [node], [claim for claim in claims if claim.waiting])
        if decision.refusal:
            raise NoRoom(decision.refusal, decision.reasons)
        gpus = [gpu_view(node, capacity, now) for capacity in decision.gpus]
        return api.Advice(node.node, gpus, visible_devices(gpus), decision.reasons)

    def claim(self, request: api.ClaimRequest) -> api.Grant:
        now = time.time()
        claim = Claim(os.urandom(8).hex(), request.wish(), request.user, now, now, request.ttl_seconds, request.pid)
        return self._place(claim, may_wait=request.wait)

    def renew(self, claim_id: str) -> api.Grant:
        claim = self._claim
        assert claim is not None and claim.id == claim_id
        if claim.waiting:
            return self._place(claim, may_wait=True)
        claim = self._claim = structs.replace(claim, expires_at=time.time() + claim.ttl_s)
        self._files.write(claim)
        return api.Grant(claim.id, "held", api.to_datetime(claim.expires_at), claim.node, [], None, [])

    def release(self, claim_id: str, outcome: api.Outcome | None) -> None:
        self._files.remove(claim_id)

    def pause(self, seconds: float) -> None:
        self._reading, _ = self._node.read(seconds)
        self._reading.managed = self._managed

    def close(self) -> None:
        self._node.close()

    def _place(self, claim: Claim, *, may_wait: bool) -> api.Grant:
        with self._files.locked():
            now = time.time()
            others = [other for other in self._files.live(now) if other.id != claim.id]
            earlier = [other for other in others if other.waiting and other.created_at <= claim.created_at]
            claim, decision = try_grant(
                claim, [node_capacity(self._node.name, self._reading, others, {})], earlier, now
            )
            if decision.refusal and not (may_wait and decision.refusal == "no_room"):
                self._files.remove(claim.id)
                raise NoRoom(decision.refusal, decision.reasons)
            self._files.write(claim)
        self._claim = claim
        return grant_view(
            claim, node_capacity(self._node.name, self._reading, [*others, claim], {}), now, decision.reasons
        )
