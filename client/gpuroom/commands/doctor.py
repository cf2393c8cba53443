"""gpuroom doctor"""

import os
import sys
import time
from collections.abc import Iterator, Sequence
from itertools import zip_longest

import click
from msgspec import structs

from gpuroom.backends.api_client import ApiClient
from gpuroom.backends.http_client import Unreachable
from gpuroom.backends.local_node import read_once
from gpuroom.commands.options import config_option, url_option
from gpuroom.config.loading import load_config, node_name, user_data_folder
from gpuroom.config.schema import ConfigFile
from gpuroom.config.thresholds import build_policy
from gpuroom.launch.interruption import Interrupted, interrupt_on_signals
from gpuroom.terminal.alerts_view import describe_failure
from gpuroom.terminal.messages import print_stderr
from gpuroom.verify.check import Result
from gpuroom.verify.verification import Verification
from gpuroom_agent.drivers.nvidia.cards import NO_CARD, explain_missing_gpus
from gpuroom_agent.processes.attribution import in_host_pid_namespace
from gpuroom_core.errors import EXIT_NO_ROOM, GpuroomError
from gpuroom_core.text import counted, printable, some_of
from gpuroom_core.units import format_duration
from gpuroom_core.wire import alert_api, api
from gpuroom_core.wire.compatibility import ALERT_HISTORY
from gpuroom_core.wire.report import WRONG_CLOCK_S, Reading

Check = tuple[Result, str, str]
_COLOURS = {"ok": "green", "note": "yellow", "skip": "yellow", "FAIL": "red"}
_NO_CARD_NOTE: Check = "note", "driver", "this machine has no NVIDIA card. `gpuroom agent --from` needs none."
_MAX_EXPORTERS_SHOWN = _MAX_FAILURES_SHOWN = 5


@click.command("doctor")
@url_option
@config_option
@click.option(
    "--verify",
    is_flag=True,
    help="Run a small CUDA job under a claim of 3G, and compare what gpuroom sees with it and with nvidia-smi.",
)
@click.option("--has-driver", is_flag=True, hidden=True, help="Only exit with 0 if a driver is installed.")
def command(url: str | None, config_file: str | None, verify: bool, has_driver: bool) -> None:
    """Check driver, permissions, server and clock, and suggest fixes."""
    config = load_config(config_file, url=url)
    build_policy(config.alerts)
    if verify:
        sys.exit(_verify(config))
    reading = read_once(node_name(config))
    if has_driver:
        sys.exit(reading.driver_fault_code == "no_library")
    exporters = list(_exporters(config))
    driver = [_NO_CARD_NOTE] if exporters and _has_no_card(reading) else _driver(reading)
    sys.exit(_print_checks([*driver, *_permissions(config, reading), *_server(config, reading), *exporters], 11))


def _verify(config: ConfigFile) -> int:
    print_stderr("Checking gpuroom against this machine's GPUs. This takes about half a minute.")
    verification = Verification(config)
    try:
        interrupt_on_signals()
        checks = verification.run()
    except Interrupted as interruption:
        return interruption.status
    click.echo("Report of `gpuroom doctor --verify`. It holds no names, paths or secrets, so you can share it.")
    return _print_checks(checks, 15) or (EXIT_NO_ROOM if verification.found_no_room else 0)


def _print_checks(checks: Sequence[Check], subject_width: int) -> int:
    """Returns the exit status."""
    for result, subject, text in checks:
        click.echo(f"{click.style(f'{result:<4}', fg=_COLOURS[result])}  {subject:<{subject_width}}  {printable(text)}")
    return int(any(result == "FAIL" for result, _, _ in checks))


def _driver(reading: Reading) -> Iterator[Check]:
    if reading.driver_fault or not reading.gpus:
        yield "FAIL", "driver", f"{reading.driver_fault or 'it lists no GPU; see whether `nvidia-smi -L` does'}."
        return
    yield "ok", "driver", f"{reading.driver_version}, with {counted(len(reading.gpus), 'GPU')}."
    yield from (("FAIL", f"GPU {gpu.device.label}", f"{gpu.fault}.") for gpu in reading.gpus if gpu.fault)
    yield from (("note", "driver", f"no {gap}.") for gap in reading.driver_gaps)


def _has_no_card(reading: Reading) -> bool:
    explain_missing_gpus(explained := structs.replace(reading))
    return NO_CARD.code in explained.driver_gap_codes


def _exporters(config: ConfigFile) -> Iterator[Check]:
    """Their agents can run anywhere, so those of the whole cluster are checked. Only this node's can be a failure."""
    try:
        nodes = [node for node in ApiClient(config, timeout_s=5).pages("nodes", api.Nodes) if node.exporter]
    except GpuroomError:
        return  # The check of the server says why.
    faults = {node.node: fault for node in nodes if (fault := _exporter_fault(node))}
    if working := [node.node for node in nodes if node.node not in faults]:
        yield "ok", "exporters", f"they give the figures of {some_of(working, 3)}, without processes or short peaks."
    own_name = node_name(config)
    for name in sorted(faults, key=lambda name: name != own_name)[:_MAX_EXPORTERS_SHOWN]:
        yield "FAIL" if name == own_name else "note", "exporters", f"{name}: {faults[name]}."
    if len(faults) > _MAX_EXPORTERS_SHOWN:
        yield "note", "exporters", f"{len(faults) - _MAX_EXPORTERS_SHOWN} more fail. `gpuroom alerts` lists them."


def _exporter_fault(node: api.NodeView) -> str | None:
    if not node.up:
        return "its agent sends no reports; start `gpuroom agent --from URL` again"
    problems = zip(node.problem_codes, node.problems, strict=True)
    return next((text for code, text in problems if code.startswith("exporter_")), None)


def _permissions(config: ConfigFile, reading: Reading) -> Iterator[Check]:
    folder = user_data_folder(config).absolute()
    if os.access(next(path for path in (folder, *folder.parents) if os.path.exists(path)), os.W_OK):
        yield "ok", "data", f"{folder} can be written."
    else:
        yield "FAIL", "data", f"{folder} cannot be written. Set GPUROOM_DATA to a folder that can."
    if not reading.gpus:
        return
    unnamed = [p for gpu in reading.gpus for p in gpu.processes or () if p.identity.user is None]
    if not in_host_pid_namespace():
        yield "note", "processes", "this is a container with its own PIDs. To name users, give the agent `pid: host`."
    elif unnamed:
        yield "note", "processes", f"{len(unnamed)} cannot be seen in /proc. If it has hidepid, run the agent as root."
    elif os.getuid() != 0:
        yield "ok", "processes", "users are named. As root, the agent could also read GPUROOM_CLAIM in others' jobs."
    else:
        yield "ok", "processes", "users, commands and claims can be read."


def _server(config: ConfigFile, reading: Reading) -> Iterator[Check]:
    client = ApiClient(config, timeout_s=5)
    try:
        asked_at = time.time()
        server = client.call("GET", "server", api.Server)
        error_s = (asked_at + time.time()) / 2 - server.time.timestamp()
        nodes = client.nodes_with({gpu.device.uuid for gpu in reading.gpus}, node_name(config))
        has_delivery = ALERT_HISTORY in server.features
        delivery = client.call("GET", "alerts/delivery", alert_api.Delivery) if has_delivery else None
    except GpuroomError as error:
        if isinstance(error, Unreachable) and not config.url:
            yield "note", "server", "none is set up. `run`, `pick` and `status` work without; `gpuroom up` starts one."
        else:
            yield "FAIL", "server", str(error)
        if isinstance(error, Unreachable) and config.routes:
            yield "FAIL", "alerts", "the config has [[routes]], but only a server sends on them. Start `gpuroom up`."
        return
    yield "ok", "server", f"{client.url}, version {server.version}{', simulated data' if server.simulated else ''}."
    if abs(error_s) > WRONG_CLOCK_S:
        yield "FAIL", "clock", f"it is {format_duration(abs(error_s))} off the server's. Turn on NTP on both."
    else:
        yield "ok", "clock", "it agrees with the server's."
    if delivery:
        yield from _delivery(delivery)
    if any(node.up for node in nodes):
        yield "ok", "agent", f"it reports as '{next(node.node for node in nodes if node.up)}'."
    elif reading.gpus:
        yield "FAIL", "agent", "none reports this machine's GPUs. Start `gpuroom agent`, and read its log."
    for node in [node for node in nodes if node.up]:
        # Skip the missing readings that the driver check has already listed. A server of 512f7a3 sends no codes.
        listed = {*reading.driver_gap_codes, *(f"no {gap.partition(':')[0]}" for gap in reading.driver_gaps)}
        for text, code in zip_longest(node.problems, node.problem_codes):
            if (code or text.partition(":")[0]) not in listed:
                yield "note", "agent", f"{text}."


def _delivery(delivery: alert_api.Delivery) -> Iterator[Check]:
    yield from (("FAIL", "alerts", describe_failure(failure)) for failure in delivery.failures[:_MAX_FAILURES_SHOWN])
    if (more := delivery.failure_count - _MAX_FAILURES_SHOWN) > 0:
        yield "FAIL", "alerts", f"{counted(more, 'more recipient')} get no messages. The page's Alerts view lists them."
    if delivery.routes and not delivery.failures:
        yield "ok", "alerts", f"no message is failing, on {counted(len(delivery.routes), 'route')}."
