"""Run a dashboard's queries as Grafana does. Based on Grafana's source, so a real Grafana may differ."""

import json
import re
import time

from support.prometheus import REPOSITORY

BOARDS = {path.stem: json.loads(path.read_text()) for path in sorted(REPOSITORY.glob("dashboards/grafana/*.json"))}
_STEP_S = 1


def interpolate(query, chosen):
    """`chosen` has a list of values for each picker, or a string for its custom All value, which is not escaped."""

    def as_regex(found):
        values = chosen[found[1]]
        if isinstance(values, str):
            return values
        escaped = [re.sub(r"[\\^$*+?.()|[\]{}/]", r"\\\g<0>", value) for value in values]
        return escaped[0] if len(escaped) == 1 else f"({'|'.join(escaped)})"

    return re.sub(r"\$\{(\w+):regex\}", as_regex, query.replace("$__interval", f"{_STEP_S}s"))


def label_values(prometheus, query):
    selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", query).groups()
    return prometheus.get(f"label/{label}/values", {"match[]": selector})


class View:
    """A dashboard with these values picked. Other pickers are on All, or on their first value."""

    def __init__(self, prometheus, uid, **picked):
        self._prometheus, self.panels, self.offered, self._chosen = prometheus, BOARDS[uid]["panels"], {}, {}
        for picker in BOARDS[uid]["templating"]["list"]:
            if picker["type"] == "query":
                name, found = picker["name"], label_values(prometheus, interpolate(picker["query"], self._chosen))
                self.offered[name] = [value for value in found if re.search(picker["regex"][1:-1], value)]
                self._chosen[name] = picked.get(name) or picker.get("allValue") or self.offered[name][:1]

    def run(self, target):
        query, now = interpolate(target["expr"], self._chosen), self._prometheus.at or time.time()
        if target["instant"]:
            return self._prometheus.query(query)
        span = {"start": now - 30, "end": now, "step": _STEP_S}
        return self._prometheus.get("query_range", {"query": query} | span)["result"]

    def results(self):
        return {
            (p["title"], p["id"], target["refId"]): self.run(target) for p in self.panels for target in p["targets"]
        }

    def shown(self, title, label=None):
        """The latest values of the first query of the first panel of that title."""
        rows = self.run(next(panel for panel in self.panels if panel["title"] == title)["targets"][0])
        return {row["metric"].get(label): float((row.get("value") or row["values"][-1])[1]) for row in rows}
