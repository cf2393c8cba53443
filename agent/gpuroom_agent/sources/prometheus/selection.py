"""Select a few GPUs in PromQL. Label values are other people's text, so they are always quoted."""

import json
import re
from collections.abc import Iterable
from typing import NamedTuple


class Selection(NamedTuple):
    exporter: str
    label: str
    values: tuple[str, ...]
    absent_labels: tuple[str, ...] = ()  # Series with one of these are in another selection.

    def selector(self, metric_name: str) -> str:
        matchers = [f'{label}=""' for label in self.absent_labels]
        return f"{metric_name}{{{','.join([*matchers, one_of(self.label, self.values)])}}}"

    def split(self, size: int) -> list["Selection"]:
        return [self._replace(values=self.values[at : at + size]) for at in range(0, len(self.values), size)]


def one_of(label: str, values: Iterable[str]) -> str:
    # `re.escape` also escapes white space, which Go's regular expressions do not all accept.
    return matches(label, "|".join(re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", value) for value in values))


def matches(label: str, pattern: str) -> str:
    return f"{label}=~{json.dumps(pattern, ensure_ascii=False)}"
