"""An HTTP proxy on loopback that does to S3 requests what bad days do."""

import http.client
import socket
import struct
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

FAULTS = ("503", "reset", "short body", "lost reply")
_BLOCK = 1 << 16
_ERRORS = {
    "503": (503, "SlowDown"),
    "409": (409, "ConditionalRequestConflict"),
    "denied": (403, "AccessDenied"),
    "expired": (400, "ExpiredToken"),
}


class LoopbackServer(ThreadingHTTPServer):
    """Serves on a free port while it is entered."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients hang up, and are meant to."""


class FlakyProxy(LoopbackServer):
    """`fault(method, path, headers)` gives None, one of `FAULTS`, "409", "denied", "expired", "garbled" or "stall".

    It may also give a reply of its own, as (status, code, *headers), and may edit the request's headers.
    """

    def __init__(self, upstream_port):
        super().__init__(_Handler)
        self.upstream_port = upstream_port
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.fault = lambda method, path, headers: None
        self.route = lambda path, headers: path
        self.pace = lambda: None
        """Called before each 64 KiB of a body, in either direction."""
        self.log = []
        """(method, path, bytes in the reply) of each request that was passed on."""

    def fetched(self, part=".parquet"):
        return sum(size for method, path, size in self.log if method == "GET" and part in path)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def relay(self):
        size, body = int(self.headers.get("Content-Length", 0)), bytearray()
        while len(body) < size:
            self.server.pace()
            if not (block := self.rfile.read(min(_BLOCK, size - len(body)))):
                return self.hang_up()
            body += block
        fault = self.server.fault(self.command, self.path, self.headers)
        if isinstance(fault := _ERRORS.get(fault, fault), tuple):
            status, code, *headers = fault
            text = f"<Error><Code>{code}</Code></Error>".encode()
            return self.reply(status, [("Content-Length", len(text)), *headers], text * (self.command != "HEAD"))
        if fault == "stall":
            time.sleep(30)
        if fault in ("reset", "stall"):
            return self.hang_up()
        upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream_port)
        upstream.request(self.command, self.server.route(self.path, self.headers), body, dict(self.headers))
        answer = upstream.getresponse()
        data = answer.read()
        upstream.close()
        self.server.log.append((self.command, self.path, len(data)))
        if fault == "lost reply":
            return self.hang_up()
        headers = [pair for pair in answer.getheaders() if pair[0].lower() not in ("connection", "transfer-encoding")]
        if answer.getheader("Content-Length") is None:
            headers.append(("Content-Length", len(data)))
        if fault == "garbled":
            data = bytes([data[0] ^ 1]) + data[1:]
        self.reply(answer.status, headers, data[: len(data) // 2] if fault == "short body" else data)
        if fault == "short body":
            self.close_connection = True

    do_GET = do_PUT = do_HEAD = do_DELETE = do_POST = relay

    def reply(self, status, headers, data):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        for start in range(0, len(data), _BLOCK):
            self.server.pace()
            self.wfile.write(data[start : start + _BLOCK])

    def hang_up(self):
        self.close_connection = True
        with suppress(OSError):
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.shutdown(socket.SHUT_RDWR)
