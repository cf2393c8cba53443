"""Write Prometheus samples as text.

prometheus-client takes seconds for a large cluster. Joining prepared label text takes a tenth of that time.
"""

from collections.abc import Mapping

# The text of a large cluster takes tens of MB, so it stays in pieces and is not copied.
TextPieces = list[bytes | bytearray]


def label_text(**labels: object) -> str:
    """Leaves out empty labels, which Prometheus treats as absent anyway."""
    return ",".join([f'{name}="{_escaped(str(value))}"' for name, value in labels.items() if value not in (None, "")])


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")


class Gauges:
    def __init__(self, prefix: str, helps: Mapping[str, str]) -> None:
        self._prefix, self._helps = prefix, helps
        # Each sample is appended at once. Joining 100,000 lines at the end would stop all other threads for 60 ms.
        self._samples = {name: bytearray() for name in helps}

    def add(self, labels: str, **values: float | None) -> None:
        """An unknown value gives no sample."""
        for name, value in values.items():
            if value is not None:
                self._samples[name] += f"{self._prefix}{name}{{{labels}}} {value}\n".encode()

    def render(self) -> TextPieces:
        pieces: TextPieces = []
        for name, samples in self._samples.items():
            if samples:
                head = f"# HELP {self._prefix}{name} {self._helps[name]}\n# TYPE {self._prefix}{name} gauge\n"
                pieces += [head.encode(), samples]
        return pieces
