"""gpuroom simulate"""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import click

from gpuroom.backends.api_client import ApiClient, connect_as_agent, is_outage
from gpuroom.commands.options import DURATION, NAME, config_option, json_option
from gpuroom.config.loading import load_config
from gpuroom.config.schema import ConfigFile
from gpuroom.terminal.messages import print_json, print_stderr
from gpuroom_agent.sources.simulation.load import LoadNode
from gpuroom_core.errors import GpuroomError
from gpuroom_core.wire.report import FORMAT_VERSION, MAX_ENDINGS, REPORT_EVERY_S, Batch, Receipt

_SENDERS = 250  # Each sender waits for its response, which takes up to half a second on a busy server.


@click.command("simulate")
@click.option("--url", required=True, metavar="URL", help="A server that holds no real data.")
@click.option("--nodes", type=click.IntRange(1, 25_000), default=10, show_default=True)
@click.option("--gpus", type=click.IntRange(1, MAX_ENDINGS // 2), default=8, show_default=True, help="On each node.")
@click.option("--duration", type=DURATION, default="10m", show_default=True, help="Stop after this long.")
@click.option("--prefix", type=NAME, default="sim", show_default=True, help="The prefix of the node names.")
@json_option
@config_option
def command(
    url: str, nodes: int, gpus: int, duration: float, prefix: str, as_json: bool, config_file: str | None
) -> None:
    """Load-test a server with the reports of a simulated cluster."""
    config = load_config(config_file, url=url)
    load = _Load(config, duration)
    cluster = [LoadNode(f"{prefix}-{number:05d}", gpus, time.time()) for number in range(nodes)]
    load.send(connect_as_agent(config), cluster[0])
    print_stderr(f"Simulating {nodes} nodes of {gpus} GPUs, each reporting every {REPORT_EVERY_S:g} s.")
    phases = [(REPORT_EVERY_S * number / nodes, node) for number, node in enumerate(cluster)]
    with ThreadPoolExecutor(_SENDERS) as pool:
        senders = [pool.submit(load.play, phases[first::_SENDERS]) for first in range(min(nodes, _SENDERS))]
        try:
            with contextlib.suppress(KeyboardInterrupt):
                for sender in senders:
                    sender.result()
        finally:
            load.stop.set()
    answers_s = sorted(load.answers_s)
    summary = {
        "simulated": True,
        "reports": len(answers_s),
        "failed": len(load.failures),
        "answer_p99_seconds": round(answers_s[int(len(answers_s) * 0.99)], 4),
        "most_behind_seconds": round(load.most_behind_s, 3),
    }
    if as_json:
        print_json(summary)
    else:
        click.echo(", ".join(f"{name.replace('_', ' ')}: {value}" for name, value in summary.items()))
    if load.failures:
        raise GpuroomError(f"{len(load.failures)} reports failed. The last: {load.failures[-1]}")


class _Load:
    def __init__(self, config: ConfigFile, duration_s: float) -> None:
        self.stop = threading.Event()
        self.answers_s: list[float] = []
        self.failures: list[str] = []
        self.most_behind_s = 0.0
        self._config, self._duration_s = config, duration_s

    def send(self, client: ApiClient, node: LoadNode) -> None:
        batch, started = Batch(FORMAT_VERSION, [node.report(time.time())]), time.monotonic()
        client.call("POST", "reports", Receipt, body=batch)
        self.answers_s.append(time.monotonic() - started)

    def play(self, phases: list[tuple[float, LoadNode]]) -> None:
        client, started, round_s = connect_as_agent(self._config), time.monotonic(), 0.0
        while True:
            for phase_s, node in phases:
                early_s = min(round_s + phase_s, self._duration_s) - (time.monotonic() - started)
                if self.stop.wait(max(0.0, early_s)) or time.monotonic() - started >= self._duration_s:
                    return
                self.most_behind_s = max(self.most_behind_s, -early_s)
                try:
                    self.send(client, node)
                except GpuroomError as error:
                    if not is_outage(error):
                        raise
                    self.failures.append(str(error))
            round_s += REPORT_EVERY_S
