"""Whatever happens to launches, the network and two replicas: no GPU is overbooked, and no room outlasts its job."""

from itertools import count

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from gpuroom_agent.ledger.claim_files import read_claim_files
from support.launches import GPU_GIB, Machine, Network, Replicas
from support.story import Story


class Launches(RuleBasedStateMachine):
    def __init__(self, machine, replicas, network):
        super().__init__()
        self.machine, self.replicas, self.network = machine, replicas, network
        network.state = "up"
        machine.report()

    def teardown(self):
        try:
            self.everything_works_again()
        finally:
            self.machine.close()

    def _some(self, number):
        return self.machine.launches[number % len(self.machine.launches)]

    has_launches = precondition(lambda self: self.machine.launches)
    which = st.integers(0, 11)
    request = st.tuples(st.sampled_from([14, 20, 9]), st.booleans(), st.booleans())

    @rule(requests=st.lists(request, min_size=1, max_size=4))
    def launch(self, requests):
        for gib, wait, knows_server in requests:
            self.machine.launch(gib, wait=wait, knows_server=knows_server)

    @has_launches
    @rule(first=which)
    def wrappers_ask(self, first):
        for launch in [self._some(first + turn) for turn in range(len(self.machine.launches))]:
            self.machine.ask(launch)

    @has_launches
    @rule(number=which, gib=st.sampled_from([1, 9]))
    def allocate(self, number, gib):
        self._some(number).allocated_gib = gib

    @has_launches
    @rule(number=which)
    def end(self, number):
        self.machine.end(self._some(number))

    @has_launches
    @rule(number=which)
    def suspend_or_resume(self, number):
        self._some(number).is_suspended ^= True

    @has_launches
    @rule(number=which, with_job=st.booleans())
    def kill(self, number, with_job):
        self.machine.kill_wrapper(launch := self._some(number))
        if with_job and launch.job:
            self.machine.end(launch)

    @rule(seconds=st.sampled_from([5, 40, 600]), then_report=st.booleans())
    def time_passes(self, seconds, then_report):
        self.replicas.advance(seconds)
        self.network.replica.service.tick()
        if then_report:
            self.machine.report()

    @rule(restart=st.booleans())
    def agent_reports(self, restart):
        if restart:
            self.machine.restart_agent()
        self.machine.report()

    @rule(state=st.sampled_from(["down", "loses answers", "up"]), replica=st.integers(0, 1))
    def network_changes(self, state, replica):
        self.network.state, self.network.replica = state, self.replicas.stories[replica]

    @rule(turn=st.integers(0, 3))
    def replica_restarts(self, turn):
        if turn == 3:  # A restart is the slowest step by far.
            self.network.replica.restart()

    @rule()
    def everything_works_again(self):
        """Two reports later, both replicas hold room for exactly the jobs that run, and know how the others ended."""
        machine, self.network.state = self.machine, "up"
        machine.report()
        machine.report()
        waiting_ids = {launch.own.id for launch in machine.launches if not launch.job}
        for replica in self.replicas.stories:
            claims = replica.get(f"claims?node={machine.name}")["claims"]
            held = {claim["id"]: claim["uuids"] for claim in claims if claim["state"] == "held"}
            held = {claim_id: uuids for claim_id, uuids in held.items() if claim_id not in waiting_ids}
            assert held == {launch.own.id: [launch.uuid] for launch in machine.running}
            assert {claim["id"] for claim in claims if claim["state"] == "waiting"} <= waiting_ids
        recorded_ids = [run["id"] for run in self.network.replica.get("runs")["runs"]]
        assert all(recorded_ids.count(claim_id) == 1 for claim_id in machine.ended_ids)

    @invariant()
    def no_gpu_is_overbooked(self):
        for uuid in self.machine.uuids:
            assert sum(launch.gib for launch in self.machine.running if launch.uuid == uuid) <= GPU_GIB

    @invariant()
    def the_folder_holds_room_for_exactly_the_running_jobs(self):
        files = read_claim_files(self.machine.folder, self.machine.read_driver()).live
        assert {file.id for file in files if not file.waiting} == {launch.own.id for launch in self.machine.running}


@pytest.fixture
def replicas(tmp_path, postgres):
    url = postgres.new_database()
    replicas = Replicas(Story(tmp_path / "first", url), Story(tmp_path / "second", url))
    yield replicas
    for story in replicas.stories:
        story.close()


def test_no_gpu_is_overbooked_and_no_room_is_held_for_a_job_that_has_gone(tmp_path, replicas, monkeypatch):
    network, numbers = Network(monkeypatch, replicas.stories[0]), count()

    def begin():
        (folder := tmp_path / f"node-{next(numbers)}").mkdir()
        return Launches(Machine(folder.name, folder, replicas), replicas, network)

    # Shrinking a failed story would take longer than a test may run.
    quick = settings(
        max_examples=40, stateful_step_count=40, phases=[Phase.generate], suppress_health_check=list(HealthCheck)
    )
    run_state_machine_as_test(begin, settings=quick)
