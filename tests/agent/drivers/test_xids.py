"""The driver gives an Xid once, and only to the processes that had registered for it."""

from gpuroom_core.units import MIB
from support.fakenvml import HANG, Fault, Gpu, Proc
from support.programs import eventually


def test_fatal_xids_that_come_while_a_call_blocks_are_not_lost(lab):
    node, hang = [Gpu(8192)] * 3, [Fault(HANG, "nvmlDeviceGetMemoryInfo", 0)]
    lab.driver.set(node)
    server = lab.server("up")
    server.gpus(3)
    lab.driver.set(node, hang)
    eventually(lambda: server.gpus()[0]["healthy"] is False)
    lab.driver.set(node, hang, [(0, 119), (1, 48)])

    assert eventually(lambda: "Xid 48" in str(server.gpus()[1]["unavailable"]))
    lab.driver.set([Gpu(8192, unlisted_mib=50)] * 3, xids=[(0, 119), (1, 48)])
    gpus = server.wait_for("used_bytes", [50 * MIB] * 3)
    assert ([gpu["healthy"] for gpu in gpus], "Xid 119" in gpus[0]["unavailable"]) == ([False, False, True], True)


def test_an_xid_at_the_start_of_a_hang_that_never_ends_is_reported(lab):
    node = [Gpu(8192)] * 2
    lab.driver.set(node)
    server = lab.server("up")
    server.gpus(2)
    lab.driver.set(node, [Fault(HANG, gpu=0)], [(1, 48)])
    assert "Xid 48" in server.wait_for("healthy", [False, False])[1]["unavailable"]


def test_a_programs_xid_counts_for_its_own_mig_instance_and_a_fatal_one_for_all(lab):
    guilty, innocent = lab.job().pid, lab.job().pid

    def node(*pids):
        jobs = ([Proc(pid, 900)] if pid in pids else [] for pid in (guilty, innocent))
        return [Gpu(81559), *(Gpu(40448, procs, mig_parent=0) for procs in jobs), Gpu(9984, mig_parent=0)]

    lab.driver.set(node(guilty, innocent))
    server = lab.server("up")
    server.gpus(4)
    # The fatal Xid comes second, so once it shows, the first has arrived too.
    lab.driver.set(node(guilty, innocent), xids=[(1, 31), (3, 95)])
    server.wait_for("healthy", [False] * 4)
    lab.driver.set(node(), xids=[(1, 31), (3, 95)])
    eventually(lambda: len(server.get("processes?state=ended")["processes"]) == 2)

    assert ["Xid 31" in lab.run("why", pid).stdout for pid in (guilty, innocent)] == [True, False]
