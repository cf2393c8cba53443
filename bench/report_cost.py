"""Server CPU for one 8-GPU report, beside Prometheus scraping the same node's series."""

import argparse
import http.server
import json
import re
import threading
import time

from rig import Table, open_lab, total_cpu_s

from support.programs import eventually, free_port, need

_NODES = 250


def start_prometheus(lab, page):
    """Prometheus scrapes the same number of nodes at the same rate, each with the series that gpuroom has for one."""
    scrapes = []

    class Exporter(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            scrapes.append(None)
            self.wfile.write(
                b"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: %d\r\n\r\n%s" % (len(page), page)
            )

        def log_message(self, *_):
            pass

    exporter, port = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Exporter), free_port()
    exporter.handle_error = lambda *_: None  # Prometheus is killed at the end, which resets its connections.
    threading.Thread(target=exporter.serve_forever, daemon=True).start()
    targets = [{"targets": [f"127.0.0.1:{exporter.server_port}"], "labels": {"n": str(n)}} for n in range(_NODES)]
    config = {"scrape_configs": [{"job_name": "nodes", "scrape_interval": "5s", "static_configs": targets}]}
    (lab.folder / "prometheus.yml").write_text(json.dumps(config))
    flags = ("--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", f"--web.listen-address=127.0.0.1:{port}")
    process = lab.spawn(need("prometheus"), *flags)
    eventually(lambda: len(scrapes) > 2 * _NODES, 60)
    return process, scrapes


def measure(seconds):
    """The server's and Prometheus's CPU time for one node's report, in milliseconds, from the same period."""
    with open_lab() as lab:
        server = lab.server("serve")
        lab.start("simulate", "--url", server.url, "--nodes", _NODES, "--duration", f"{2 * seconds + 60}s")
        server.gpus(1000)
        prometheus, scrapes = start_prometheus(lab, server.get("/metrics?node=sim-00000").encode())

        def meters():
            reports = re.search(r"^gpuroom_reports_total (\S+)", server.get("/metrics?shards=1024"), re.M)[1]
            return total_cpu_s(server.process), float(reports), total_cpu_s(prometheus), len(scrapes)

        time.sleep(seconds / 4)  # The first compactions start after 300 s, and finish within another 70 s.
        before = meters()
        time.sleep(seconds)
        our_s, reports, their_s, scraped = (now - then for now, then in zip(meters(), before, strict=True))
    return 1000 * our_s / reports, 1000 * their_s / scraped


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=300, help="300 includes one compaction of each node's history.")
    parser.add_argument("--runs", type=int, default=5)
    options, table, pairs = parser.parse_args(), Table(), []
    for number in range(options.runs):
        pairs.append(measure(options.seconds))
        table.ratio(f"Server CPU per 8-GPU report, run {number + 1}", *pairs[-1], "Prometheus", "ms")
    median = sorted(pairs, key=lambda pair: pair[0] / pair[1])[len(pairs) // 2]
    table.ratio("Server CPU per 8-GPU report, the median run", *median, "Prometheus", "ms", 1.25)
    table.finish()


if __name__ == "__main__":
    main()
