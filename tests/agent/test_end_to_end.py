"""Real processes on the stand-in driver, through the real pynvml."""

import contextlib
import signal
import stat

from gpuroom_agent.processes.accounts import my_name
from gpuroom_core.units import GIB, MIB
from support.fakenvml import Gpu, Proc
from support.programs import eventually


def test_crowded_gpu0_with_one_command(lab, webhook):
    jobs = [lab.job("--api-key", "hunter2-secret") for _ in range(4)]
    crowded = Gpu(12189, [Proc(jobs[0].pid, 12097, sm=76)], util=76)
    lab.driver.set([crowded, *(Gpu(12189, [Proc(job.pid, 4220)]) for job in jobs[1:])])
    server = lab.server("up", "--webhook", f"{webhook.url}/hook-secret")
    first = server.gpus(4)[0]

    assert (first["used_bytes"], first["utilization_ratio"], first["power_watts"]) == (12097 * MIB, 0.76, 212)
    status = lab.run("status").stdout
    assert status.count("/11.9 GiB") == 4
    assert all(str(job.pid) in status for job in jobs)
    picked = lab.run("pick", "--mem", "6G")
    assert (picked.stdout, "GPU 0: only 0 MiB of room" in picked.stderr) == ("3\n", True)
    refused = lab.run("pick", "--mem", "9G")
    assert (refused.returncode, refused.stdout, refused.stderr.count("9.0 GiB needed")) == (4, "-1\n", 4)
    (alert,) = eventually(webhook.alerts)
    assert (alert["labels"]["kind"], alert["labels"]["gpu"], alert["labels"]["user"]) == ("near_oom", "0", my_name())
    assert f"PID {jobs[0].pid}" in alert["annotations"]["summary"]
    assert "near_oom" in lab.run("alerts").stdout
    assert lab.run("doctor").returncode == 0

    history = server.get("history?gpu=0")["points"]
    shown = [status, server.log(), server.get("/metrics"), server.get("gpus"), webhook.bodies]
    assert "secret" not in str(shown)
    for path in [lab.folder / "data", *(lab.folder / "data").rglob("*")]:
        with contextlib.suppress(FileNotFoundError):  # A spooled report is deleted as soon as it is delivered.
            assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path
    server.stop()
    server.start()
    assert server.get("history?gpu=0")["points"][: len(history)] == history
    eventually(lambda: len(server.get("history?gpu=0")["points"]) > len(history) + 5)
    assert len(webhook.alerts()) == 1


def test_several_agents_report_to_one_server(lab):
    server, other = lab.server("serve"), lab.new_driver("other")
    lab.driver.set([Gpu(24576, unlisted_mib=20000)])
    other.set([Gpu(24576), Gpu(24576, unlisted_mib=20000)])
    lab.agent("here")
    # On the server's own account, an agent needs no token.
    lab.agent("there", driver=other, env={"GPUROOM_AGENT_TOKEN": None})
    server.gpus(3)

    assert lab.run("pick", "--mem", "10G").returncode == 4
    assert lab.run("pick", "--mem", "10G", "--any-node").stdout == "there 0\n"
    assert lab.run("pick", "--mem", "10G", "--node", "there").stdout == "0\n"
    assert "over ssh" in lab.run("run", "--mem", "1G", "--node", "there", "--", "true").stderr
    assert "already runs" in lab.run("agent", "--node", "here").stderr


def test_a_jobs_peak_survives_a_killed_agent_and_its_end_frees_the_room(lab):
    job, server = lab.job(), lab.server("serve")
    lab.driver.set([Gpu(12189, [Proc(job.pid, 11500)])])
    agent = lab.agent("node")
    server.gpus(1)
    lab.driver.set([Gpu(12189, [Proc(job.pid, 4000)])])
    (before,) = eventually(lambda: (gpu := server.gpus()[0])["used_bytes"] == 4000 * MIB and gpu["processes"])
    agent.send_signal(signal.SIGKILL)
    agent.wait()
    lab.driver.set([Gpu(12189, [Proc(job.pid, 4100)])])
    lab.agent("node")

    (after,) = eventually(lambda: (gpu := server.gpus()[0])["used_bytes"] == 4100 * MIB and gpu["processes"])
    assert (after["id"], after["peak_bytes"]) == (before["id"], 11500 * MIB)
    assert lab.run("pick", "--mem", "5G").returncode == 4
    lab.driver.set([Gpu(12189)])
    eventually(lambda: server.gpus()[0]["room_bytes"] > 11 * GIB)
    assert f"PID {job.pid}" in lab.run("why", job.pid).stdout


def test_lists_are_merged_and_the_reserve_is_separate_from_unlisted_memory(lab):
    both, desktop, sizeless = lab.job(), lab.job(), lab.job(env={"SLURM_JOB_ID": "211"})
    procs = [Proc(both.pid, 1000, kinds="CGM"), Proc(desktop.pid, 200, kinds="G"), Proc(sizeless.pid, None)]
    lab.driver.set([Gpu(8192, procs, unlisted_mib=700, reserved_mib=408), Gpu(8192, [procs[1]])])
    gpu, _ = lab.server("up").gpus(2)

    assert [gpu[f"{name}_bytes"] // MIB for name in ("used", "reserved", "unlisted")] == [1900, 408, 700]
    sizes = {process["pid"]: (process["used_bytes"], process["slurm_job"]) for process in gpu["processes"]}
    assert sizes == {both.pid: (1000 * MIB, None), desktop.pid: (200 * MIB, None), sizeless.pid: (None, "211")}
    assert lab.run("pick", "--exclusive").stdout == "1\n"


def test_a_process_with_a_hostile_name_stays_plain_text(lab, webhook):
    program = bytes(lab.folder) + b'/=<b>"\x1b[2J\n\xff'
    lab.spawn("cp", "/bin/sleep", "sleep").wait()
    (lab.folder / "sleep").rename(program.decode(errors="surrogateescape"))
    job = lab.spawn(program.decode(errors="surrogateescape"), "600")
    lab.driver.set([Gpu(10000, [Proc(job.pid, 9900)])])
    server = lab.server("up", "--webhook", webhook.url)

    shown = '=<b>"\\x1b[2J\\n\\udcff'
    assert server.gpus(1)[0]["processes"][0]["name"] == shown
    assert shown in eventually(webhook.alerts)[0]["annotations"]["summary"]
    assert 'name="=<b>\\"\\\\x1b[2J\\\\n\\\\udcff"' in server.get("/metrics")
    for command in ("status", "alerts"):
        assert shown in lab.run(command).stdout
