"""A job that misuses the socket: caller.py HOW ARGUMENT. It prints what it got."""

import contextlib
import http.client
import json
import os
import select
import socket
import sys


def send(line=None, connection=None, body=""):
    if not connection:
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(os.environ["RUNNER_HEALTH_SOCKET"])
    if line:
        # A refusal may come before the request.
        with contextlib.suppress(BrokenPipeError):
            connection.sendall(f"{line} HTTP/1.1\r\nHost: a\r\n"
                               f"Content-Length: {len(body)}\r\n\r\n{body}".encode())
    return connection


def receive(connection):
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    return reply


def until_refused(path, connection):
    for answered in range(10**5):
        reply = receive(send(f"GET {path}", connection))
        text = reply.read().decode()
        if reply.status != 200:
            return answered, reply.status, text


def hold_open(count):
    connections = [send("POST /v1/jobs/started")]
    for _ in range(int(count) - 1):
        # Or it would be closed as idle to make room.
        select.select(connections[-1:], [], [], 0.1)
        connections.append(send("POST /v1/jobs/started"))
    receive(connections[-1])
    refused = select.select(connections[:-1], [], [], 0)[0]
    return {"waiting": len(connections) - len(refused) - 1,
            "429": 1 + sum(receive(each).status == 429 for each in refused)}


def unread(path):
    replies = [receive(send(f"GET {path}")) for _ in range(5)]
    return [reply.status for reply in replies]


def queue(reason):
    """Requests whose handling shows in the daemon's log, as many as the reason has letters."""
    body = json.dumps({"check": "gpu.ras", "for": "1s", "reason": reason})
    connections = [send("POST /v1/ignore", body=body) for _ in reason]
    print(flush=True)
    return [receive(each).status for each in connections]


def flood(line):
    """Until it is killed. With no line, it only opens connections."""
    while True:
        connections = [send(line) for _ in range(30)]
        for connection in connections if line else ():
            with contextlib.suppress(OSError):
                connection.recv(1 << 20)


def stall(count):
    connections = [send() for _ in range(int(count))]
    while connections:
        for closed in select.select(connections, [], [])[0]:
            connections[connections.index(closed)] = send()


if __name__ == "__main__":
    print(json.dumps({
        "connections": lambda path: until_refused(path, None),
        "keep-alive": lambda path: until_refused(path, send()),
        "hold-open": hold_open, "unread": unread, "queue": queue,
        "flood": flood, "stall": stall,
    }[sys.argv[1]](sys.argv[2])))
