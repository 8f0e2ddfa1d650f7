"""An HTTP proxy on loopback, in front of a real S3 server, that fails on demand."""

import threading
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path))
        fault = self.server.fault(self.command, self.path)
        self.close_connection = True
        if fault == "reset":
            return
        if fault == "hang":
            self.server.hanging.append((self.command, self.path))
            self.server.released.wait()
        with suppress(ConnectionError):
            self.answer(fault, body)

    def answer(self, fault, body):
        if fault == "500":
            return self.send_error(500)
        with closing(HTTPConnection("127.0.0.1", self.server.upstream_port)) as upstream:
            headers = {name: value for name, value in self.headers.items() if name != "Expect"}
            upstream.request(self.command, self.path, body or None, headers)
            response = upstream.getresponse()
            content = response.read()
        self.send_response_only(response.status)
        for name, value in response.getheaders():
            if name not in ("Transfer-Encoding", "Connection"):
                self.send_header(name, value)
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(content[: len(content) // 2] if fault == "cut" else content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def log_message(self, *_):
        pass


class FaultyProxy(ThreadingHTTPServer):
    """`fault(method, path)` gives None, "500", "reset", "cut" (half a body) or "hang" (until the fault ends)."""

    def __init__(self, upstream_port):
        super().__init__(("127.0.0.1", 0), Handler)
        self.upstream_port = upstream_port
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.fault = lambda method, path: None
        self.requests = []
        self.hanging = []
        self.released = threading.Event()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    @contextmanager
    def failing(self, fault):
        self.requests.clear()
        self.hanging.clear()
        self.released.clear()
        self.fault = fault
        try:
            yield
        finally:
            self.fault = lambda method, path: None
            self.released.set()
