"""Long timelines of slow and hung drivers, on a clock that the test moves. The samplers here are models."""

import pytest

from gpuroom_agent.sampler.messages import NodeMemory
from gpuroom_agent.sampler.status import OUTSIDE, WHOLE_DRIVER, StartTimes
from gpuroom_agent.sampler.supervisor import KILL_AFTER_S, MAX_CHILDREN, Supervisor
from gpuroom_core.tracking.events import DriverFault


class ModelSampler:
    """Starts the driver, opens each GPU, and then reads them all once a second."""

    def __init__(self, node, skipped):
        self.node, self.status, self.ended = node, self, False
        self._gpus = [index for index in range(node.gpus) if index not in skipped]
        self._init_s = self._open_s = None
        self._output, self._calls = [], self._run()
        self._begin_call()

    def _run(self):
        self._init_s = yield WHOLE_DRIVER, self.node.init_s
        for index in self._gpus:
            self._open_s = max(self._open_s or 0, (yield index, self.node.open_s(index)))
        while True:
            for index in self._gpus:
                yield index, self.node.read_s(index)
            used = [0 if index in self._gpus else None for index in range(self.node.gpus)]
            self._output.append(NodeMemory(self.node.now, used))
            yield OUTSIDE, 1

    def _begin_call(self, took_s=None):
        self._target, self._lasts_s = self._calls.send(took_s)
        self._since = self.node.now

    def advance(self):
        while not self.ended and self.node.now - self._since >= self._lasts_s and not self.node.blocks(self._target):
            self._begin_call(max(0.001, self.node.now - self._since))
        return bool(self._output)

    def current_call(self):
        return self._target, self._since

    def start_times(self):
        return StartTimes(self._init_s, self._open_s)

    def read(self):
        output, self._output = self._output, []
        return output

    def request_exit(self):
        self.ended = not self.node.blocks(self._target)

    def kill(self):
        self.ended = self.node.kill_works

    def has_ended(self, wait_s=0):
        return self.ended


class Node:
    def __init__(self, gpus=4, init_s=0.0, open_s=lambda index: 0.0):
        self.gpus, self.init_s, self.open_s, self.read_s = gpus, init_s, open_s, lambda index: 0.0
        self.now, self.hung, self.kill_works, self.children = 0.0, set(), True, []
        self.read_at, self.faulted_at = {}, {}  # the last reading of each GPU, and when it was first named
        self.supervisor = Supervisor(clock=lambda: self.now, start_child=self._start, wait=self._wait)

    def blocks(self, target):
        return target in self.hung

    def run(self, seconds):
        until = self.now + seconds
        while self.now < until:
            for event in self.supervisor.poll(1.2):
                if isinstance(event, DriverFault):
                    self.faulted_at.setdefault("driver", self.now)
                else:
                    self.read_at |= {index: self.now for index, used in enumerate(event.used_bytes) if used is not None}
            for index in self.supervisor.gpu_faults():
                self.faulted_at.setdefault(index, self.now)
            assert sum(not child.ended for child in self.children) <= MAX_CHILDREN
        return self

    def being_read(self):
        return sorted(index for index, at in self.read_at.items() if self.now - at < 2)

    def _start(self, skipped, main_indices):
        self.children.append(ModelSampler(self, skipped))
        return self.children[-1]

    def _wait(self, children, timeout_s):
        until = self.now + timeout_s
        while not (readable := [child for child in children if child.advance()]) and self.now < until:
            self.now += 0.05
        return readable


@pytest.mark.parametrize(
    ("init_s", "open_s"), [(7, 0), (12, 0), (35, 0), (55, 0), (0, 3.5), (0, 12), (0, 50), (20, 20)]
)
def test_a_slow_start_is_waited_for_with_no_fault(init_s, open_s):
    node = Node(init_s=init_s, open_s=lambda index: open_s).run(5)
    assert node.supervisor.slow_start().code == "slow_start"
    node.run(init_s + 4 * open_s - 4)
    assert (node.being_read(), node.faulted_at, node.supervisor.slow_start()) == ([0, 1, 2, 3], {}, None)


@pytest.mark.parametrize("init_s", [100, 1000])
def test_a_start_that_takes_minutes_is_a_fault_but_still_ends_well(init_s):
    node = Node(init_s=init_s).run(4 * init_s)
    assert (node.being_read(), list(node.faulted_at)) == ([0, 1, 2, 3], ["driver"])


@pytest.mark.parametrize("init_s", [0, 35])
@pytest.mark.parametrize("hung", [0, 3])
def test_a_gpu_that_hangs_is_named_within_ten_seconds_however_slow_the_start(init_s, hung):
    node = Node(init_s=init_s).run(100)
    node.hung = {hung}
    assert list(node.run(9).faulted_at) == [hung]
    assert (len(node.run(40).being_read()), list(node.faulted_at)) == (3, [hung])
    node.hung = set()
    assert (len(node.run(6).being_read()), node.supervisor.gpu_faults()) == (4, {})
    assert [child.ended for child in node.children] == [False, True]


@pytest.mark.parametrize("hung", [{0}, {2}, {1, 3}])
def test_gpus_that_hang_from_the_start_are_named_within_ten_seconds(hung):
    node = Node()
    node.hung = hung
    assert (set(node.run(9.5).faulted_at), node.being_read()) == (hung, sorted({0, 1, 2, 3} - hung))


def test_a_whole_driver_that_hangs_is_named_within_ten_seconds():
    node = Node().run(10)
    node.hung = {WHOLE_DRIVER, 0, 1, 2, 3}
    assert "driver" in node.run(9.9).faulted_at


def test_calls_that_take_seconds_and_return_are_no_fault():
    node = Node().run(10)
    node.read_s = lambda index: 4.0
    assert (node.run(300).faulted_at, len(node.children)) == ({}, 1)


def test_a_gpu_whose_every_call_takes_too_long_does_not_disturb_the_others_again():
    node = Node().run(10)
    node.read_s = lambda index: 9.0 if index == 1 else 0.0
    node.run(10)
    assert {tuple(node.run(1).being_read()) for _ in range(100)} == {(0, 2, 3)}
    assert len(node.children) == 2


@pytest.mark.parametrize("kill_works", [True, False])
def test_a_long_hang_leaves_few_processes_and_the_other_gpus_are_read(kill_works):
    node = Node().run(10)
    node.hung, node.kill_works = {1}, kill_works
    assert not node.run(KILL_AFTER_S - 5).children[0].ended
    node.run(10 * KILL_AFTER_S)
    assert (node.children[0].ended, node.being_read(), list(node.faulted_at)) == (kill_works, [0, 2, 3], [1])
