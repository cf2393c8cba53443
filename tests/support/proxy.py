"""A loopback proxy in front of a test's server. It changes the answers, to act as another version of the server."""

import contextlib
import http.server
import json
import threading
from urllib.parse import urlsplit

from support.http import request

LOST = object()


class Proxy:
    """`change_answer(route, body)` returns a JSON body, a status and a body, or LOST. `requests` records the bodies."""

    def __init__(self, server_url):
        self.change_answer, self.requests = lambda route, body: body, []
        proxy = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def forward(self):
                content = self.rfile.read(int(self.headers.get("Content-Length", 0))) or None
                route = urlsplit(self.path).path.removeprefix("/api/v1/")
                proxy.requests.append((route, content and json.loads(content)))
                answer = request(self.command, server_url + self.path, content, headers=self.headers)
                changed = proxy.change_answer(route, answer.json) if answer.text else None
                if changed is LOST:
                    return
                status, body = changed if isinstance(changed, tuple) else (answer.status, changed)
                content = b"" if body is None else json.dumps(body).encode()
                with contextlib.suppress(OSError):
                    self.send_response(status)
                    self.send_header("Content-Length", str(len(content)))
                    self.end_headers()
                    self.wfile.write(content)

            do_GET = do_POST = do_PUT = do_DELETE = forward

            def log_message(self, *_):
                pass

        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
