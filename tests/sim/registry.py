"""A registry on loopback, from which a real engine can pull."""

import gzip
import hashlib
import json
import tarfile
import threading

from sim.web import Web, make_certificate

MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"
LAYER = "application/vnd.docker.image.rootfs.diff.tar"


def digest(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


class Registry:
    """Pulls wait while `is_open` is cleared."""

    def __init__(self, rig, tls=True):
        self.blobs, self.manifests, self.is_open = {}, {}, threading.Event()
        self.is_open.set()
        rig.cleanups.callback(self.is_open.set)
        # The engine verifies no certificate on loopback.
        self.web = Web(rig, self.answer, make_certificate(rig.folder) if tls else None)
        self.host = self.web.url.split("//")[1]

    def add_blob(self, media_type, data):
        self.blobs[digest(data)] = data
        return {"mediaType": media_type, "size": len(data), "digest": digest(data)}

    def add_image(self, name, tar, command=("sleep", "1000"), user=""):
        """Returns what to pull."""
        config = {"architecture": "amd64", "os": "linux", "created": "2020-01-01T00:00:00Z",
                  "config": {"User": user, "Cmd": command, "Env": ["PATH=/bin"]},
                  "rootfs": {"type": "layers", "diff_ids": [digest(tar)]}}
        return self.add_manifest(name, json.dumps(config).encode(), [self.add_blob(
            f"{LAYER}.gzip", gzip.compress(tar, 1))])

    def add_archive(self, name, path):
        """The image in a file of `docker save`."""
        with tarfile.open(path) as archive:
            image = json.load(archive.extractfile("manifest.json"))[0]
            return self.add_manifest(name, archive.extractfile(image["Config"]).read(), [
                self.add_blob(LAYER, archive.extractfile(layer).read())
                for layer in image["Layers"]])

    def add_manifest(self, name, config, layers):
        self.manifests[name] = json.dumps({
            "schemaVersion": 2, "mediaType": MANIFEST,
            "config": self.add_blob("application/vnd.docker.container.image.v1+json", config),
            "layers": layers}).encode()
        return f"{self.host}/{name}"

    def answer(self, request):
        self.is_open.wait()
        _, _, name, kind, reference = (request.path + "////").split("/")[:5]
        if kind == "manifests" and name in self.manifests:
            return (200, self.manifests[name], ("Content-Type", MANIFEST),
                    ("Docker-Content-Digest", digest(self.manifests[name])))
        if kind == "blobs" and reference in self.blobs:
            return 200, self.blobs[reference], ("Content-Type", "application/octet-stream")
        return 404 if name else 200, {}
