"""A registry on loopback, from which a real engine can pull."""

import gzip
import hashlib
import json

from sim.web import Web, make_certificate

MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"


def digest(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


class Registry:
    def __init__(self, rig):
        self.blobs, self.manifests = {}, {}
        # The engine verifies no certificate on loopback.
        self.host = Web(rig, self.answer, make_certificate(rig.folder)).url.removeprefix("https://")

    def add_blob(self, media_type, data):
        self.blobs[digest(data)] = data
        return {"mediaType": media_type, "size": len(data), "digest": digest(data)}

    def add_image(self, name, tar, command=("sleep", "1000"), user=""):
        """Returns what to pull."""
        config = {"architecture": "amd64", "os": "linux", "created": "2020-01-01T00:00:00Z",
                  "config": {"User": user, "Cmd": command, "Env": ["PATH=/bin"]},
                  "rootfs": {"type": "layers", "diff_ids": [digest(tar)]}}
        self.manifests[name] = json.dumps({
            "schemaVersion": 2, "mediaType": MANIFEST,
            "config": self.add_blob("application/vnd.docker.container.image.v1+json",
                                    json.dumps(config).encode()),
            "layers": [self.add_blob("application/vnd.docker.image.rootfs.diff.tar.gzip",
                                     gzip.compress(tar, 1))]}).encode()
        return f"{self.host}/{name}"

    def answer(self, request):
        _, _, name, kind, reference = (request.path + "////").split("/")[:5]
        if kind == "manifests" and name in self.manifests:
            return (200, self.manifests[name], ("Content-Type", MANIFEST),
                    ("Docker-Content-Digest", digest(self.manifests[name])))
        if kind == "blobs" and reference in self.blobs:
            return 200, self.blobs[reference], ("Content-Type", "application/octet-stream")
        return 404 if name else 200, {}
