"""One machine's launches, claims folder and agent, on the clock of a Story.

All of gpuroom's code for claims is real. A test takes the place of the timers, the driver and the network.
"""

import subprocess
from dataclasses import dataclass

from gpuroom.backends.api_client import ApiClient
from gpuroom.backends.chooser import BackendChooser
from gpuroom.backends.http_client import HttpClient, Unreachable
from gpuroom.backends.local import LocalBackend
from gpuroom.backends.own_claim import OwnClaim
from gpuroom.config.schema import ConfigFile
from gpuroom_agent.ledger.folder import ClaimsFolder
from gpuroom_agent.ledger.ledger_sync import LedgerSync
from gpuroom_agent.sources.simulation.node import SimulatedNode
from gpuroom_agent.sources.simulation.source import SimulatedGpu, SimulatedProcess
from gpuroom_core.errors import GpuroomError, NoRoom
from gpuroom_core.placement.claims import RUN_TTL_S
from gpuroom_core.wire import api
from gpuroom_core.wire.report import FORMAT_VERSION, Batch, Identity, Receipt
from support.lab import TOKENS

SERVER_URL, NO_SERVER_URL = "http://127.0.0.1:1", "http://127.0.0.1:2"  # only `Network` sees these
GPU_GIB = 24


class Network:
    """Sends every request for SERVER_URL to `replica`. `state` is "up", "down" or "loses answers"."""

    def __init__(self, monkeypatch, replica):
        self.replica, self.state = replica, "up"
        send = HttpClient.exchange

        def exchange(client, method, route, **request):
            if client.url != SERVER_URL or self.state == "down":
                raise Unreachable("The network is down.")
            direct = HttpClient(self.replica.settings.own_url, client.token)
            try:
                answer = send(direct, method, route, **request)
            finally:
                direct.close()
            if self.state == "loses answers" and method != "GET":
                raise Unreachable("The answer was lost.")
            return answer

        monkeypatch.setattr(HttpClient, "exchange", exchange)


class Replicas:
    """Stories on one database and one clock."""

    def __init__(self, *stories):
        self.stories = stories

    @property
    def now(self):
        return self.stories[0].now

    def advance(self, seconds):
        for story in self.stories:
            story.now += seconds


@dataclass(eq=False)
class Launch:
    """One `gpuroom run`."""

    own: OwnClaim
    chooser: BackendChooser
    request: api.ClaimRequest
    gib: int
    uuid: str | None = None  # of its GPU, once it has one
    job: subprocess.Popen | None = None
    allocated_gib: int = 0
    is_suspended: bool = False
    is_killed: bool = False  # the wrapper, not the job


class Machine:
    def __init__(self, name, folder, replicas, gpus=2):
        self.name, self.launches, self.ended_ids = name, [], []
        self._data, self._replicas = folder / "data", replicas
        self.folder = ClaimsFolder(str(folder / "claims"), lambda: replicas.now)
        self._gpus = [SimulatedGpu("A10", GPU_GIB * 1024, self._processes_on(index)) for index in range(gpus)]
        self.uuids = [gpu.device.uuid for gpu in self.read_driver()]
        self.restart_agent()

    @property
    def running(self):
        return [launch for launch in self.launches if launch.job]

    def read_driver(self):
        return self._open_monitor(self.name).read(0).reading.gpus

    def restart_agent(self):
        self._agent = SimulatedNode(self.name, self._gpus, self._replicas.now)
        self._agent_client = client = ApiClient(ConfigFile(url=SERVER_URL), TOKENS["agent"])
        self._ledger = LedgerSync(self.folder, "agent", lambda run: client.call("POST", "runs", type(None), body=run))

    def report(self):
        self._replicas.advance(1)
        self._agent.sample(self._replicas.now)
        report = self._agent.report(self._replicas.now)
        report.ledger = self._ledger.take(report.reading.gpus)
        try:
            receipt = self._agent_client.call("POST", "reports", Receipt, body=Batch(FORMAT_VERSION, [report]))
            self._ledger.after_report(receipt, hide_commands=False)
        except Unreachable:
            pass

    def launch(self, gib, *, wait=False, knows_server=True):
        """Returns None if it is refused."""
        url = SERVER_URL if knows_server else NO_SERVER_URL
        config = ConfigFile(url=url, user_data=str(self._data))
        chooser = BackendChooser(config, warn=lambda _: None, for_launch=True)
        chooser._local = LocalBackend(config, self._open_monitor, self.folder)
        request = api.ClaimRequest(f"{gib}G", uuids=self.uuids, wait=wait, pid=2**22 + 1, ttl_seconds=RUN_TTL_S)
        launch = Launch(OwnClaim(self.folder, lasts_with_job=True), chooser, request, gib)
        self.launches.append(launch)
        self.ask(launch)
        return launch if launch in self.launches else None

    def ask(self, launch):
        """What a wrapper does every few seconds: it asks again for room, or renews its claim."""
        if launch.is_suspended or launch.is_killed:
            return
        if launch.job:
            launch.own.renew_file()
            try:
                launch.chooser.server.claims.renew(launch.own)
            except GpuroomError as error:
                assert isinstance(error, Unreachable) or error.code == "unknown_node", error
            return
        try:
            grant = launch.chooser.ask(lambda backend: backend.claim(launch.request, launch.own), None)
        except NoRoom:
            self.end(launch)
            return
        finally:
            launch.chooser.close()
        if grant.is_held:
            launch.uuid, launch.job = grant.gpus[0].uuid, subprocess.Popen(["sleep", "600"])
            launch.own.note_job(launch.job.pid)

    def kill_wrapper(self, launch):
        launch.own._replace_lock(None)  # The kernel closes the files of a killed process.
        launch.is_killed = True
        if not launch.job:
            self.launches.remove(launch)

    def end(self, launch):
        """The job ends, or a launch that has no job yet gives up."""
        self.launches.remove(launch)
        if launch.job:
            launch.job.kill()
            launch.job.wait()
        if launch.is_killed:
            return
        if launch.job:
            launch.chooser.server.claims.release(launch.own, api.Outcome("key", 0, 1.0))
            self.ended_ids.append(launch.own.id)
        else:
            launch.chooser.server.claims.give_up(launch.own)

    def close(self):
        for launch in list(self.launches):
            self.kill_wrapper(launch)
            if launch.job:
                self.end(launch)

    def _open_monitor(self, name):
        node = SimulatedNode(self.name, self._gpus, self._replicas.now)
        node.sample(self._replicas.now)
        return node.monitor

    def _processes_on(self, index):
        return lambda _: [
            SimulatedProcess(Identity(launch.job.pid, "root", claim_id=launch.own.id), launch.allocated_gib * 1024)
            for launch in self.running
            if launch.allocated_gib and launch.uuid == self.uuids[index]
        ]
