"""The sizes of others' replies, each counted with its headers."""

import json
import socket
import socketserver
import subprocess
import threading

import pytest

from support.waiting import wait_until

MIB = 1 << 20


def reply_of(size, content):
    head = "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {:010}\r\n\r\n"
    body = json.dumps(content).ljust(size - len(head.format(0)))
    return (head.format(len(body)) + body).encode()


def serve(rig, answer, path=None):
    """`answer` gets the request's path, and returns the whole reply."""
    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            lines = list(iter(self.rfile.readline, b"\r\n"))
            self.rfile.read(sum(int(line.split(b":")[1]) for line in lines
                                if line.lower().startswith(b"content-length")))
            self.wfile.write(answer(lines[0].split()[1].decode()))
            self.connection.shutdown(socket.SHUT_WR)

    server = (socketserver.ThreadingUnixStreamServer(str(path), Handler) if path else
              socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler))
    server.handle_error = lambda *_: None
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    rig.cleanups.callback(server.server_close)
    rig.cleanups.callback(server.shutdown)
    return f"unix://{path}" if path else f"http://127.0.0.1:{server.server_address[1]}"


def test_docker(rig, node, past):
    host = serve(rig, lambda path: reply_of(16 * MIB + past if "containers" in path else 0, []),
                 rig.folder / "engine.sock")
    rig.add_runner(DOCKER_HOST=host)
    assert rig.check("--only", "docker.leftovers").finding("docker.leftovers")["status"] == (
        ["ok", "unknown"][past])


@pytest.mark.parametrize("option, limit, content", [
    ("--github", 4, {"total_count": 0, "runners": []}), ("--kubernetes", 32, {"items": []})])
def test_fleets_sources(rig, option, limit, content, past):
    url = serve(rig, lambda path: reply_of(limit * MIB + past, content))
    rig.configure(f"[github]\ntoken_file = {rig.write_secret('token', 'x')}\nurl = {url}/example")
    result = rig.cli("fleet", option, f"{url}/example" if option == "--github" else url)
    assert ("too large" in result.stderr, result.returncode == 3) == (past, past)


def test_webhook(rig, node, past):
    asked = []
    url = serve(rig, lambda path: asked.append(path) or reply_of(MIB + past, {}))
    rig.configure(f"[webhook]\nurl = {url}")
    rig.start_daemon()
    rig.cli("hold", expect=0)
    if past:
        rig.until(lambda report: "too large" in " ".join(report["problems"]))
    else:
        wait_until(lambda: asked and not rig.daemon_children())
        assert rig.status()["problems"] == []


def test_daemons_reply_to_a_hook(rig, past):
    serve(rig, lambda path: reply_of(MIB + past, {"proceed": False}), rig.socket)
    result = subprocess.run([*rig.prefix, rig.bin / "runner-health-hook", "started"], timeout=20,
                            env=rig.environment, capture_output=True, text=True)
    assert (result.returncode, "runs unchecked" in result.stdout) == (1 - past, past)
