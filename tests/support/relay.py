"""An HTTP relay to a test server, which records requests and can spoil them."""

import http.client
import os
import re
import secrets
import socket
import ssl
import struct
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

_STATUSES = {
    "500": (500, "InternalError"),
    "503": (503, "SlowDown"),
    "429": (429, "TooManyRequests"),
    "409": (409, "ConditionalRequestConflict"),
    "403": (403, "AccessDenied"),
}
FAULTS = ["500", "503", "429", "409", "reset", "lost reply", "cut body", "stall", "error in 200"]
FAULTS += ["short page", "empty page"]
STALL_SECONDS = 1.5


def error_body(code):
    return f"<Error><Code>{code}</Code><Message>spoiled</Message></Error>".encode()


class Relay(ThreadingHTTPServer):
    """`fault(request)` names what to do to a request, gives a status, a body and any headers, or gives None."""

    daemon_threads = True
    request_queue_size = 512

    def __init__(self, endpoint, fault=lambda request: None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.target = urlsplit(endpoint)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.fault = fault
        self.seen, self.sockets, self.spoiled = [], [], []
        # What was cut from pages, by the token that leads to it.
        self.rests = {}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.close_connections()
        self.server_close()

    def close_connections(self):
        for connection in self.sockets:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def handle_error(self, *_):
        """Clients hang up on purpose here."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self.server.sockets.append(self.connection)
        if (target := self.server.target).scheme == "https":
            trusting = ssl.create_default_context(cafile=os.environ["AWS_CA_BUNDLE"])
            self.far = http.client.HTTPSConnection(target.netloc, context=trusting)
        else:
            self.far = http.client.HTTPConnection(target.netloc)

    def finish(self):
        self.far.close()
        super().finish()

    def log_message(self, *_):
        pass

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.command, self.path, dict(self.headers)))
        if fault := self.server.fault(self):
            self.server.spoiled.append(fault)
        if isinstance(fault, tuple):
            status, data, *headers = fault
            return self.answer(status, dict(*headers).items(), data)
        if fault in _STATUSES:
            return self.error(*_STATUSES[fault])
        if fault == "stall":
            time.sleep(STALL_SECONDS)
        if fault in ("reset", "stall"):
            return self.reset()
        if fault == "error in 200":
            if self.command == "POST":
                failure = b"<Error><Key>k</Key><Code>InternalError</Code></Error>"
                return self.answer(200, [], b"<DeleteResult>%s</DeleteResult>" % failure)
            # S3 does this only where the answer is XML.
            has_xml = "x-amz-copy-source" in self.headers or "list-type" in self.path
            return self.error(200 if has_xml else 500, "InternalError")
        token = parse_qs(urlsplit(self.path).query).get("continuation-token", [None])[0]
        if token in self.server.rests:
            status, headers, data = 200, [], self.server.rests[token]
        else:
            self.far.request(self.command, self.path, body, dict(self.headers))
            response = self.far.getresponse()
            status, headers, data = response.status, response.getheaders(), response.read()
            # MinIO hangs up after a 412, which the second copy of a PUT gets. The next request would be dropped.
            if status == 412:
                self.far.close()
        if fault in ("short page", "empty page") and status == 200 and "list-type" in self.path:
            data = self.shorten(data, int(fault == "short page"))
        if fault == "reversed page":
            entries = re.findall(rb"<Contents>.*?</Contents>", data)
            data = data.replace(b"".join(entries), b"".join(reversed(entries)))
        if fault == "499 after landing":
            return self.error(499, "ClientDisconnected")
        if fault == "lost reply" or (fault == "cut body" and not data):
            return self.reset()
        headers = [(k, v) for k, v in headers if k.lower() not in ("content-length", "date", "transfer-encoding")]
        return self.answer(status, headers, data, cut=fault == "cut body")

    do_GET = do_PUT = do_HEAD = do_POST = do_DELETE = relay

    def shorten(self, page, count):
        token, entry = secrets.token_hex(), re.compile(rb"<Contents>.*?</Contents>")
        self.server.rests[token] = entry.sub(b"", page, count) if count else page
        more = b"<IsTruncated>true</IsTruncated><NextContinuationToken>%s</NextContinuationToken>" % token.encode()
        encoding = re.findall(rb"<EncodingType>.*?</EncodingType>", page)
        return b"<ListBucketResult>%s</ListBucketResult>" % b"".join([more, *encoding, *entry.findall(page)[:count]])

    def error(self, status, code):
        self.answer(status, [], error_body(code))

    def answer(self, status, headers, data, cut=False):
        self.send_response(status)
        for name, value in [*headers, ("Content-Length", len(data))]:
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data[: len(data) // 2] if cut else data)
        self.close_connection |= cut

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close_connection = True
