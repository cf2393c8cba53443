"""A plain HTTP client, and a server that records what it is sent."""

import contextlib
import http.client
import http.server
import json
import threading
from typing import NamedTuple
from urllib.parse import urlsplit


class Answer(NamedTuple):
    status: int
    content: bytes
    headers: dict

    @property
    def text(self):
        """Only on demand. Decoding a large compressed scrape stops the threads in which a benchmark times requests."""
        return self.content.decode(errors="replace")

    @property
    def json(self):
        return json.loads(self.text)


def request(method, url, body=None, token=None, headers=None):
    parts, headers = urlsplit(url), dict(headers or {})
    if token:
        headers["Authorization"] = f"Bearer {token}"
    if body is not None and not isinstance(body, bytes):
        body, headers["Content-Type"] = json.dumps(body).encode(), "application/json"
    connection = http.client.HTTPConnection(parts.hostname, parts.port, timeout=30)
    try:
        connection.request(method, url.removeprefix(f"http://{parts.netloc}"), body, headers)
        response = connection.getresponse()
        return Answer(response.status, response.read(), dict(response.headers))
    finally:
        connection.close()


class Receiver:
    """A webhook receiver. Set `status` to make it fail, or clear `answering` to make it hang.

    `judge` can give the status for each body's bytes instead.
    """

    def __init__(self, tls=None):
        self.logins = []
        self.bodies, self.paths, self.status, self.answering = [], [], 200, threading.Event()
        self.answering.set()
        self.arrivals, self.judge, self.reply, self.headers = 0, None, b"", {}
        receiver = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                content = self.rfile.read(int(self.headers["Content-Length"]))
                receiver.arrivals += 1
                receiver.logins.append(self.headers["Authorization"])
                receiver.answering.wait(60)
                status = receiver.judge(content) if receiver.judge else receiver.status
                if status == 200:
                    receiver.paths.append(self.path)
                    receiver.bodies.append(json.loads(content))
                with contextlib.suppress(OSError):
                    self.send_response(status)
                    for name, value in ({"Location": self.path} | receiver.headers).items():
                        self.send_header(name, value)
                    self.end_headers()
                    self.wfile.write(receiver.reply)

            def log_message(self, *_):
                pass

        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.port = self._server.server_port
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}/hook"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def alerts(self, kind=None):
        return [alert for body in self.bodies for alert in body["alerts"] if kind in (None, alert["labels"]["kind"])]

    def story(self, kind=None):
        return [(alert["labels"]["kind"], alert["labels"]["severity"], alert["status"]) for alert in self.alerts(kind)]

    def close(self):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()
