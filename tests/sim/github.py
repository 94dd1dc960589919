"""A stateful stand-in for the runner calls of GitHub's REST API."""

import base64
import hashlib
import json
import re
import secrets
import subprocess
import time
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from sim.web import Web

NOT_FOUND = 404, {"message": "Not Found"}
WHEN = "2025-01-01T00:00:00Z"
INSTALLATION = {
    "id": 7, "app_id": 1, "app_slug": "health", "target_id": 1, "target_type": "Organization",
    "account": None, "repository_selection": "all", "permissions": {}, "events": [],
    "access_tokens_url": "https://x.example", "html_url": "https://x.example",
    "repositories_url": "https://x.example", "created_at": WHEN, "updated_at": WHEN,
    "single_file_name": None, "suspended_by": None, "suspended_at": None}


def decode(part):
    return base64.urlsafe_b64decode(part + "=" * (-len(part) % 4))


class GitHub(Web):
    def __init__(self, rig, scope="/orgs/example", prefix="/api/v3", **options):
        super().__init__(rig, self.serve, **options)
        self.scope, self.prefix, self.public_url = scope, prefix, self.url
        self.folder, self.runners, self.statuses = rig.folder, {}, []
        # As long as they have been since April 2026.
        self.token = "ghs_" + secrets.token_urlsafe(380) + ".x"
        self.intercept = lambda request: None

    def add(self, name, *labels, status="online", busy=False):
        self.runners[name] = {
            "id": 2**33 + secrets.randbelow(10**6), "name": name, "os": "linux", "status": status,
            "busy": busy, "labels": [{"name": "self-hosted", "type": "read-only"},
                                     *({"name": label, "type": "custom"} for label in labels)]}

    def labels(self, name):
        return sorted(label["name"] for label in self.runners[name]["labels"][1:])

    def make_app_key(self):
        path = self.folder / "app.pem"
        subprocess.run(["openssl", "genrsa", "-traditional", "-out", path, "2048"], check=True,
                       capture_output=True)
        return path

    def is_apps(self, jwt):
        header, claims, signature = jwt.split(".")
        Path(self.folder / "signature").write_bytes(decode(signature))
        verified = subprocess.run(
            ["openssl", "dgst", "-sha256", "-prverify", self.folder / "app.pem", "-signature",
             self.folder / "signature"], input=f"{header}.{claims}".encode(), capture_output=True)
        claims = json.loads(decode(claims))
        return (verified.returncode == 0 and json.loads(decode(header))["alg"] == "RS256"
                and claims["iat"] < time.time() < claims["exp"] < time.time() + 600)

    def serve(self, request):
        answer = self.intercept(request) or self.route(request)
        self.statuses.append(answer[0])
        return answer

    def route(self, request):
        url = urlsplit(request.path)
        path, token = url.path.removeprefix(self.prefix), request.headers["Authorization"][7:]
        if "runner-health" not in request.headers["User-Agent"] or request.headers[
                "X-GitHub-Api-Version"] != "2022-11-28":
            return 400, {"message": "bad headers"}
        if path == f"{self.scope}/installation" and self.is_apps(token):
            return 200, INSTALLATION
        if path == "/app/installations/7/access_tokens" and self.is_apps(token):
            return 201, {"token": self.token, "expires_at": WHEN}
        if token != self.token:
            return 401, {"message": f"Bad credentials: {token}"}
        if path == f"{self.scope}/actions/runners":
            return self.list(request, dict(parse_qsl(url.query)))
        match = re.fullmatch(self.scope + r"/actions/runners/(\d+)/labels(?:/([^/]+))?", path)
        found = [each for each in self.runners.values() if match and each["id"] == int(match[1])]
        return self.change(request, found[0]["labels"], match[2]) if found else NOT_FOUND

    def list(self, request, query):
        size, page = int(query.get("per_page", 30)), int(query.get("page", 1))
        runners = [each for name, each in self.runners.items() if query.get("name", name) == name]
        body = {"total_count": len(runners), "runners": runners[size * (page - 1):size * page]}
        etag = f'W/"{hashlib.sha256(json.dumps(body).encode()).hexdigest()}"'
        if request.headers["If-None-Match"] == etag:
            return 304, b""
        link = f"<{self.public_url}{urlsplit(request.path).path}?per_page={size}&page={{}}>"
        links = f'{link.format(1)}; rel="first", {link.format(page + 1)}; rel="next"'
        return 200, body, ("ETag", etag), *[("Link", links)] * (size * page < len(runners))

    def change(self, request, labels, name):
        have = {label["name"].lower(): label for label in labels}
        if request.method == "POST":
            labels += [{"name": new, "type": "custom"} for new in request.json["labels"]
                       if new.lower() not in have]
        elif request.method != "DELETE" or not name or unquote(name).lower() not in have:
            return NOT_FOUND
        elif have[unquote(name).lower()]["type"] != "custom":
            return 422, {"message": "read-only"}
        else:
            labels.remove(have[unquote(name).lower()])
        return 200, {"total_count": len(labels), "labels": labels}
