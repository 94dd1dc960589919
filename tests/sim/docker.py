"""A stand-in for the Docker engine's API, for the answers that a real one here cannot give."""

import json
import os
import socketserver
import threading
from http.server import BaseHTTPRequestHandler


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        engine = self.server.engine
        engine.requests.append(self.path)
        name = self.path.rsplit("/", 1)[1]
        if name in engine.hangs:
            engine.closing.wait(60)
            return
        body = {"_ping": "OK", "version": {"Version": "26.1.5"}, "info": engine.info}[name]
        data = engine.raw.get(name) or json.dumps(body).encode()
        head = (f"HTTP/1.1 {engine.status} X\r\nApi-Version: {engine.api}\r\n"
                f"Content-Length: {len(data)}\r\nConnection: close\r\n\r\n")
        self.wfile.write(head.encode() + data)


class Engine:
    def __init__(self, path, tcp=False):
        self.path, self.requests, self.hangs, self.raw = path, [], set(), {}
        self.api, self.status, self.info, self.tcp = "1.45", 200, {}, tcp
        self.server = None
        self.start()

    def start(self):
        self.closing = threading.Event()
        if self.tcp:
            self.server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
            self.host = f"tcp://127.0.0.1:{self.server.server_address[1]}"
        else:
            self.server = socketserver.ThreadingUnixStreamServer(str(self.path), Handler)
            self.host = f"unix://{self.path}"
            os.chmod(self.path, 0o666)
        self.server.engine, self.server.daemon_threads = self, True
        self.server.handle_error = lambda *_: None  # A probe that gave up has hung up.
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self):
        if self.server:
            self.closing.set()
            self.server.shutdown()
            self.server.server_close()
            self.path.unlink(missing_ok=True)
            self.server = None
