"""A real Prometheus, filled with a simulated history of the exporters' metrics."""

import subprocess
from collections import defaultdict
from datetime import UTC, datetime

from support.exporters import A100_USABLE_MIB, amd_labels, dcgm_labels, label_text
from support.http import request
from support.programs import eventually, need
from support.prometheus import Prometheus

START = datetime(2026, 3, 2, tzinfo=UTC).timestamp()
HOUR = 3600


class History:
    """Times are in hours since START. A figure is a number, or a function of that time."""

    def __init__(self, every_s=30):
        self._every_s, self._series = every_s, defaultdict(list)

    def add(self, labels, start, end, figures, offset_s=7):
        text = label_text({"simulated": "true"} | {name: value for name, value in labels.items() if value != ""})
        for name, figure in figures.items():
            if figure is not None:
                times = range(round(start * HOUR) + offset_s, round(end * HOUR), self._every_s)
                self._series[name].append((text, times, figure if callable(figure) else lambda _, each=figure: each))

    def dcgm(self, host, start, end, used, util=90, index=0, usable=A100_USABLE_MIB, active=None, offset_s=7, **labels):
        def used_mib(at):
            return round(used(at) if callable(used) else used)

        figures = {"DEV_FB_USED": used_mib, "DEV_FB_FREE": lambda at: usable - used_mib(at), "DEV_GPU_UTIL": util}
        named = {f"DCGM_FI_{name}": each for name, each in (figures | {"PROF_GR_ENGINE_ACTIVE": active}).items()}
        self.add({"instance": f"{host}:9400"} | dcgm_labels(index, host, **labels), start, end, named, offset_s)

    def amd(self, host, start, end, used, util=90, prefix="", **labels):
        figures = {"used_vram": used, "total_vram": 196_592, "gfx_activity": util}
        self.add(
            amd_labels(0, host, **labels), start, end, {f"{prefix}gpu_{name}": each for name, each in figures.items()}
        )

    def write_blocks(self, folder):
        """Adds to the blocks that the folder has. promtool reads its input once for each block, so blocks are long."""
        folder.mkdir(exist_ok=True)
        with (source := folder / "history.txt").open("w") as file:
            for name, own in self._series.items():
                for text, times, figure in own:
                    file.writelines(f"{name}{{{text}}} {figure(at / HOUR)} {START + at:.0f}\n" for at in times)
            file.write("# EOF\n")
        command = [need("promtool"), "tsdb", "create-blocks-from", "openmetrics", "--max-block-duration=2000h"]
        subprocess.run([*command, source, folder / "data"], check=True, capture_output=True)
        source.unlink()
        return folder


def serve_blocks(lab, folder, *flags, prefix=""):
    """Returns its URL."""
    (folder / "empty.yml").write_text("")
    storage = [f"--storage.tsdb.path={folder / 'data'}", "--storage.tsdb.retention.time=20y"]
    address = Prometheus(lab, f"--config.file={folder / 'empty.yml'}", *storage, *flags).address
    eventually(lambda: request("GET", f"http://{address}{prefix}/-/ready").status in (200, 401), 90)
    return f"http://{address}{prefix}"
