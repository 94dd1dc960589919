"""A stand-in for the Docker engine's API, for the answers that a real one here cannot give."""

import contextlib
import io
import json
import os
import re
import secrets
import signal
import socket
import socketserver
import tarfile
import threading
import time
from datetime import datetime, timezone
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, urlsplit

MISSING = 404, {"message": "No such object"}
TEST_NAME = "runner-health-test-"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def setup(self):
        super().setup()
        self.server.engine.connections.append(self.connection)

    def log_message(self, *_):
        pass

    def respond(self):
        engine, url = self.server.engine, urlsplit(self.path)
        engine.requests.append(self.path)
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        name = url.path.rsplit("/", 1)[1]
        if name in engine.hangs:
            engine.closing.wait(60)
            self.close_connection = True
            return
        status, body = engine.answer(self.command, re.sub(r"^/v1\.\d+", "", url.path),
                                     dict(parse_qsl(url.query), body=sent))
        data = engine.raw.get(name) or (body if isinstance(body, bytes)
                                        else json.dumps(body).encode())
        head = (f"HTTP/1.1 {status} X\r\nApi-Version: {engine.api}\r\n"
                f"Content-Length: {len(data)}\r\n\r\n")
        self.wfile.write(head.encode() + data)

    do_GET = do_POST = do_DELETE = respond


class Engine:
    def __init__(self, path, tcp=False):
        self.path, self.requests, self.hangs, self.raw = path, [], set(), {}
        self.api, self.status, self.info, self.tcp = "1.45", 200, {}, tcp
        self.version = {"Version": "26.1.5"}
        self.containers, self.networks, self.images, self.events = {}, {}, {}, []
        self.build_cache = []
        # Each container that was started, as it was asked for. on_start() may return the engine's
        # refusal as text, or the container's exit status.
        self.started, self.on_start = [], lambda config: 0
        self.removed, self.before_removal, self.server = [], lambda name: None, None
        self.start()

    def start(self):
        self.closing, self.connections = threading.Event(), []
        if self.tcp:
            self.server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
            self.host = f"tcp://127.0.0.1:{self.server.server_address[1]}"
        else:
            self.server = socketserver.ThreadingUnixStreamServer(str(self.path), Handler)
            self.host = f"unix://{self.path}"
            os.chmod(self.path, 0o666)
        self.server.socket.listen(1024)
        self.server.engine, self.server.daemon_threads = self, True
        self.server.handle_error = lambda *_: None  # A probe that gave up has hung up.
        self.accept()

    def accept(self):
        """Until server.shutdown(), which closes no connection."""
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self):
        if self.server:
            self.closing.set()
            self.server.shutdown()
            self.server.server_close()
            for connection in self.connections:
                with contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
            self.path.unlink(missing_ok=True)
            self.server = None

    def add_container(self, name, labels=(), mount=None, network=None, image="sha256:none",
                      process=None, **fields):
        """With a process, it runs until that exits. A `refusal` makes it impossible to remove."""
        key = secrets.token_hex(32)
        self.containers[key] = {
            "Id": key, "Names": [f"/{name}"], "Labels": dict(labels), "ImageID": image,
            "Created": time.time(), "State": "running" if process else "exited",
            "Mounts": [{"Type": "bind", "Source": str(mount)}] if mount else [],
            "NetworkSettings": {"Networks": {network: {}} if network else {}}, "process": process,
            **fields}
        return key

    def add_network(self, name, labels=(), subnet=None):
        self.networks[name] = {
            "Id": name, "Name": name, "Labels": dict(labels),
            "Created": datetime.now(timezone.utc).astimezone().isoformat(),
            "IPAM": {"Config": [{"Subnet": subnet}] if subnet else []}}

    def add_image(self, name, size=0, built=0, labels=None, pulled=True, **fields):
        """It takes that much room under the engine's root. As in Docker's classic store, only one
        that was pulled has a digest. A name of None leaves it untagged."""
        key = "sha256:" + secrets.token_hex(32)
        layer = os.path.join(self.info["DockerRootDir"], key) if size else os.devnull
        with open(layer, "wb") as file:
            file.write(bytes(size))
        self.images[key] = {
            "Id": key, "RepoTags": [name or "<none>:<none>"], "Size": size, "Created": built,
            "RepoDigests": [f"{name.rsplit(':', 1)[0]}@{key}"] if name and pulled else [],
            "Config": {"Labels": labels}, **fields}
        return key

    def note(self, kind, action, image):
        actor = {"ID": image} if kind == "image" else {"ID": "c", "Attributes": {"image": image}}
        self.events.append({"Type": kind, "Action": action, "Actor": actor,
                            "timeNano": time.time_ns()})

    def note_run(self, image, labels):
        """A container has been made from the image. Its events have its labels."""
        self.note("container", "create", image)
        self.events[-1]["Actor"]["Attributes"].update(labels)

    def note_vanished(self, labels):
        """A container that ran with --rm has ended."""
        self.events.append({"Type": "container", "Action": "die", "timeNano": time.time_ns(),
                            "Actor": {"ID": "gone", "Attributes": {"image": "box", **labels}}})

    def names(self):
        return sorted(each["Names"][0][1:] for each in list(self.containers.values()))

    def find(self, kind, key):
        return getattr(self, kind).get(key) or next(
            (each for each in list(getattr(self, kind).values())
             if f"/{key}" in each.get("Names", ()) or f"{key}:latest" in each.get("RepoTags", ())),
            None)

    def create(self, kind, query):
        if kind == "images":
            with tarfile.open(fileobj=io.BytesIO(query["body"])) as tar:
                files = [f"/{each.name}" for each in tar if tar.extractfile(each).read()]
            key = self.add_image(f"{query['repo']}:{query['tag']}", pulled=False, files=files)
            self.note("image", "import", key)
            return 200, json.dumps({"status": key}).encode() + b"\r\n"
        config = json.loads(query["body"])
        name = query.get("name") or config["Name"]
        if self.find(kind, name):
            return 409, {"message": f"the name {name} is taken"}
        if kind == "networks":
            self.add_network(name)
            return 201, {"Id": name, "Warning": ""}
        image = self.find("images", config["Image"])
        if not image:
            return MISSING
        key = self.add_container(name, network=config["HostConfig"]["NetworkMode"],
                                 image=image["Id"], State="created", Config=config)
        return 201, {"Id": key, "Warnings": []}

    def run(self, container):
        config = container["Config"]
        if config["Cmd"][0] not in self.images[container["ImageID"]]["files"]:
            return 400, {"message": "no such file or directory"}
        container["State"] = "running"
        outcome = self.on_start(config)
        if isinstance(outcome, str):
            container["State"] = "created"
            return 500, {"message": outcome}
        self.started.append(config)
        container.update(State="exited", status=outcome)
        return 204, b""

    def answer(self, method, path, query):
        containers = [{**each, "process": None, "HostConfig": {}, "Created": int(each["Created"]),
                       "State": "exited" if each["process"] and each["process"].poll()
                       else each["State"]}
                      for each in list(self.containers.values())]
        listings = {
            "/_ping": "OK", "/version": self.version, "/info": self.info,
            "/containers/json": containers, "/networks": list(self.networks.values()),
            "/images/json": list(self.images.values()), "/build/prune": {"SpaceReclaimed": 0},
            "/system/df": {"BuildCache": self.build_cache},
            "/events": "".join(json.dumps(event) + "\n" for event in self.events).encode()}
        if path in listings:
            return self.status, listings[path]
        kind, key, verb = re.fullmatch(r"/(\w+)/(.*?)(/json|/kill|/start|/wait|)", path).groups()
        if (method, key) == ("POST", "create"):
            return self.create(kind, query)
        found = self.find(kind, key)
        for image in list(self.images.values()) if kind == "images" and method == "DELETE" else ():
            if key in image["RepoTags"][1:]:
                image["RepoTags"].remove(key)
                return 200, []
        if not found:
            return MISSING
        if method == "DELETE":
            return self.remove(kind, found)
        if verb == "/start":
            return self.run(found)
        if verb == "/wait":
            return 200, {"StatusCode": found["status"]}
        process = found.get("process")
        if verb == "/kill":
            process.send_signal(signal.Signals[query["signal"]])
        if kind == "images":
            return 200, found
        return 200, {"State": {"Running": bool(process) and process.poll() is None},
                     "HostConfig": found.get("HostConfig", {}), "Config": found.get("Config", {}),
                     "Created": datetime.fromtimestamp(found["Created"], timezone.utc).isoformat()}

    def remove(self, kind, found):
        name = found.get("Name") or found.get("Names", found.get("RepoTags"))[0].lstrip("/")
        self.before_removal(name)
        users = [each for each in list(self.containers.values())
                 if each["ImageID"] == found["Id"]
                 or kind == "networks" and name in each["NetworkSettings"]["Networks"]]
        if "refusal" in found or users:
            return 409 if users else 500, {"message": found.get("refusal", "it is in use")}
        if found.get("process"):
            found["process"].kill()
        if found.get("Size"):
            os.unlink(os.path.join(self.info["DockerRootDir"], found["Id"]))
        del getattr(self, kind)[found["Id"]]
        if TEST_NAME not in name:
            self.removed.append(name)
        return 200, []
