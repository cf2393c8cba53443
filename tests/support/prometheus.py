"""A real Prometheus on loopback, running one of the shipped config files."""

import re
import shutil
from pathlib import Path
from urllib.parse import urlencode

from support.http import request
from support.programs import eventually, free_port, need

REPOSITORY = Path(__file__).parents[2]
CONFIGS = REPOSITORY / "dashboards/prometheus"


def relocated(text, places):
    """`text` with each container's address or path replaced by ours, in one pass."""
    pattern = "|".join(map(re.escape, sorted(places, key=len, reverse=True)))
    return re.sub(pattern, lambda found: str(places[found[0]]), text)


def copy_configs(folder, places):
    """Replace `places`, and shorten the intervals so that no test waits 15 s for a scrape. Nothing else changes."""
    shutil.copytree(CONFIGS, folder)
    for path in folder.iterdir():
        path.write_text(relocated(path.read_text(), places | {"_interval: 15s": "_interval: 2s"}))
    return folder


class Prometheus:
    def __init__(self, lab, *arguments):
        self.address = f"127.0.0.1:{free_port()}"
        self.at = None  # the time that queries ask about; None is now
        self._process = lab.spawn(need("prometheus"), *arguments, f"--web.listen-address={self.address}")

    @classmethod
    def on(cls, lab, config, places):
        folder = copy_configs(lab.folder / f"prometheus-{config}", places)
        return cls(lab, f"--config.file={folder / config}", f"--storage.tsdb.path={folder / 'data'}")

    def get(self, route, query=()):
        assert self._process.poll() is None, self._process.log.read_text()
        answer = request("GET", f"http://{self.address}/api/v1/{route}?{urlencode(query)}")
        if answer.status == 503:
            raise LookupError("Prometheus is starting")
        assert answer.status == 200, (query, answer.text)
        return answer.json["data"]

    def query(self, expression, at=None):
        at = at or self.at
        return self.get("query", {"query": expression} | ({"time": at} if at else {}))["result"]

    def values(self, expression, label="node"):
        return {row["metric"].get(label): float(row["value"][1]) for row in self.query(expression)}

    def await_scrapes(self, targets):
        """Find a time at which all targets were up, and use it for later queries.

        The short interval is also the scrape timeout, and a scrape that times out hides its target's series.
        """

        def time_with_all_up():
            # Each target has finished a scrape from this time or later, so nothing before it can change any more.
            times = self.values("min(timestamp(up))").values()
            return next((at for at in times if len(self.query("up == 1", at)) == targets), None)

        try:
            self.at = eventually(time_with_all_up, 60)
        except AssertionError as error:
            raise AssertionError(f"{self.get('targets')}\n{self._process.log.read_text()}") from error
        return self
