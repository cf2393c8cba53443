"""Simulated pages of dcgm-exporter and of AMD's device-metrics-exporter, and a server for them.

The names and labels follow the source of each project. No real exporter was run.
"""

import contextlib
import http.server
import threading

A100 = "NVIDIA A100-SXM4-80GB"
A100_USABLE_MIB, A100_RESERVED_MIB = 81_050, 870


def label_text(labels):
    escaped = {name: str(value).replace("\\", r"\\").replace('"', r"\"") for name, value in labels.items()}
    return ",".join(f'{name}="{value}"' for name, value in escaped.items() if labels[name] is not None)


def rows(labels, figures):
    return "".join(f"{name}{{{label_text(labels)}}} {value}\n" for name, value in figures.items() if value is not None)


def dcgm_labels(index=0, host="node1", **more):
    own = {"gpu": index, "UUID": f"GPU-{host}-{index}", "device": f"nvidia{index}", "modelName": A100}
    return own | {"Hostname": host, "DCGM_FI_DRIVER_VERSION": "570.86.15"} | more


def dcgm(used=0, index=0, host="node1", util=0, usable=A100_USABLE_MIB, figures=None, **labels):
    """One GPU. `figures` adds or replaces metrics, named without DCGM_FI_. None leaves a metric or a label out."""
    own = {"DEV_FB_USED": used, "DEV_FB_FREE": usable - used, "DEV_FB_RESERVED": A100_RESERVED_MIB}
    own |= {"DEV_GPU_UTIL": util, "DEV_GPU_TEMP": 41, "DEV_POWER_USAGE": 88.5} | (figures or {})
    return rows(dcgm_labels(index, host, **labels), {f"DCGM_FI_{name}": value for name, value in own.items()})


def mig(instance_id, used=12, active=None, **more):
    figures = {"DEV_GPU_UTIL": None, "DEV_FB_RESERVED": 0, "PROF_GR_ENGINE_ACTIVE": active}
    return dcgm(used, usable=19_968, figures=figures, GPU_I_ID=instance_id, GPU_I_PROFILE="2g.20gb", **more)


def amd_labels(index=0, host="amd1", **more):
    own = {"gpu_id": index, "hostname": host, "serial_number": f"69240900{index:04}", "card_model": "102-G30211-0C"}
    own |= {"card_series": "AMD Instinct MI300X OAM", "gpu_partition_id": 0, "gpu_compute_partition_type": "spx"}
    return own | dict.fromkeys(("pod", "namespace", "job_id", "job_user"), "") | more


def amd(used=283, index=0, host="amd1", util=0, total=196_592, prefix="", figures=None, **labels):
    own = {"used_vram": used, "free_vram": total - used, "total_vram": total, "gfx_activity": util, "health": 1}
    own |= {"edge_temperature": 0, "junction_temperature": 47, "power_usage": 0, "package_power": 140}
    named = {f"{prefix}gpu_{name}": value for name, value in (own | (figures or {})).items()}
    return rows(amd_labels(index, host, **labels), named)


class Exporter:
    """Serves `page` at `path`. Set `status`, `headers` or `login`, or clear `answering` to make it hang."""

    def __init__(self, page=""):
        self.page, self.status, self.headers, self.login, self.answering = page, 200, {}, None, threading.Event()
        self.answering.set()
        self.path, exporter = "/metrics", self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                exporter.answering.wait(60)
                status = exporter.status if self.path.partition("?")[0] == exporter.path else 404
                with contextlib.suppress(OSError):
                    self.send_response(status if exporter.login in (None, self.headers["Authorization"]) else 401)
                    for name, value in exporter.headers.items():
                        self.send_header(name, value)
                    self.end_headers()
                    self.wfile.write(exporter.page.encode() if isinstance(exporter.page, str) else exporter.page)

            def log_message(self, *_):
                pass

        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self._server.server_port}"
        self.url = f"http://{self.address}/metrics"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()
