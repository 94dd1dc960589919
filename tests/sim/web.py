"""An HTTP server on loopback that hands each request to a function."""

import json
import ssl
import subprocess
import threading
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Request:
    method: str
    path: str
    headers: Message
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def respond(self):
        length = int(self.headers.get("Content-Length", 0))
        request = Request(self.command, self.path, self.headers, self.rfile.read(length))
        self.server.web.requests.append(request)
        status, body, *headers = self.server.web.answer(request)
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        if status != 304 and "Content-Type" not in dict(headers):
            self.send_header("Content-Type", "application/json")
        for name, value in headers:
            self.send_header(name, value)
        self.send_header("Content-Length", len(data))
        self.end_headers()
        self.wfile.write(data * (self.command != "HEAD"))

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = respond


def make_certificate(folder):
    """Self-signed, so it is its own authority."""
    subprocess.run(["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test",
                    "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", folder / "tls.key",
                    "-out", folder / "tls.crt"], check=True, capture_output=True)
    return folder / "tls.crt"


class Web:
    """`answer` returns the status, the body, and any headers as pairs."""

    def __init__(self, rig, answer=lambda request: (200, {}), certificate=None):
        self.answer, self.requests, self.closing = answer, [], threading.Event()
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.web, server.handle_error = self, lambda *_: None
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            server.socket = context.wrap_socket(server.socket, server_side=True)
        self.url = f"http{'s' * bool(certificate)}://127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        for cleanup in server.server_close, server.shutdown, self.closing.set:
            rig.cleanups.callback(cleanup)

    def hang(self, _request):
        self.closing.wait(60)
        return 500, {}
