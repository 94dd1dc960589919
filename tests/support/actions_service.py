#!/usr/bin/env python3
"""A small stand-in for the GitHub Actions service (broker and run-service flow).

It lets an unmodified actions/runner take jobs made of `run:` steps with no
network and no GitHub account. It serves one runner, on 127.0.0.1 only.
Written against runner 2.324.0.

Usage, inside `unshare -n` after `ip link set lo up`:

    actions_service.py configure RUNNER_DIR    # writes .runner, and OAuth credentials
    actions_service.py serve LOG_DIR &         # prints one JSON event per line
    RUNNER_DIR/run.sh &
    actions_service.py job one 'echo hello'    # queues a job; one argument per step
    actions_service.py wait one                # prints the result; exit 0 if it succeeded
    actions_service.py cancel one              # cancels it, if it is running

The job's log lands in LOG_DIR/NAME.log and its step summaries in LOG_DIR/NAME.md.

GET /control/events returns every event so far. POST /control/job takes "name",
"steps" (each a script, or {"run": ...} with any of "if", "name", "continue-on-error"
and "timeout-minutes") and, optionally, "env",
"container" and "services" as in a workflow, and "delay": {"acquirejob": 2} holds that
reply for 2 s after it has taken effect (also "renewjob" and "completejob").
POST /control/set takes "conflict" (a new session gets 409, as while an old one lingers),
"token_seconds" (how long a new token is accepted) and "poll_seconds". Idle connections are
closed after 2 s.

Jobs go out one at a time, and one that is acquired but never completed blocks the
rest. When a job is offered is this program's own choice: it proves nothing about GitHub.
"""

import argparse
import base64
import json
import re
import select
import subprocess

import sys
import threading
import time
import urllib.parse
import urllib.request
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

LOCK_SECONDS = 600
IDLE_SECONDS = 2
COMMIT = "c0ffee00" * 5


def dummy_token(**claims):
    """The listener decodes a token as a JWT but never verifies it."""
    parts = [{"typ": "JWT", "alg": "None"}, {"sub": "test", **claims}]
    encoded = [base64.urlsafe_b64encode(json.dumps(p).encode()).decode() for p in parts]
    return ".".join(e.rstrip("=") for e in encoded) + "."


def make_rsa_parameters():
    """A new key, in the form in which config.sh saves it."""
    text = subprocess.check_output("openssl genrsa 2048 2>/dev/null | openssl rsa -text -noout",
                                   shell=True, text=True)

    def number(name, size):
        digits = re.sub(r"[\s:]", "", re.search(rf"^{name}:\n((?: +.*\n)+)", text, re.M)[1])
        return base64.b64encode(int(digits, 16).to_bytes(size, "big")).decode()
    return {"modulus": number("modulus", 256), "exponent": "AQAB",
            "d": number("privateExponent", 256), "p": number("prime1", 128),
            "q": number("prime2", 128), "dp": number("exponent1", 128),
            "dq": number("exponent2", 128), "inverseQ": number("coefficient", 128)}


def template(value):
    """Encode a piece of workflow YAML the way the runner expects it."""
    if isinstance(value, dict):
        return {"type": 2, "map": [{"key": k, "value": template(v)} for k, v in value.items()]}
    if value.startswith("${{") and value.endswith("}}"):
        return {"type": 3, "expr": value[3:-2].strip()}
    return value


def context(values):
    """Encode a dictionary of an expression context such as `github`."""
    pairs = [{"k": k, "v": context(v) if isinstance(v, dict) else v} for k, v in values.items()]
    return {"t": 2, "d": pairs}


def step_message(number, step):
    if isinstance(step, str):
        step = {"run": step}
    options = {"name": "displayNameToken", "continue-on-error": "continueOnError",
               "timeout-minutes": "timeoutInMinutes"}
    return {
        **{key: step[option] for option, key in options.items() if option in step},
        "type": "action",
        "id": str(uuid.uuid4()),
        "name": f"step{number}",
        "contextName": f"step{number}",
        "reference": {"type": "script"},
        "condition": step.get("if", "success()"),
        "inputs": template({"script": step["run"]}),
    }


def job_message(job, url):
    github = {"repository": "example/project", "repository_owner": "example", "server_url": url,
              "workflow": "test", "run_id": str(job["number"]), "run_attempt": "1",
              "sha": COMMIT, "event_name": "push", "event": {"sha": "of the payload"}}
    connection = {
        "name": "SystemVssConnection",
        "url": url,
        "authorization": {"scheme": "OAuth", "parameters": {"AccessToken": dummy_token()}},
    }
    message = {
        "messageType": "RunnerJobRequest",
        "jobId": job["id"],
        "jobName": job["name"],
        "jobDisplayName": job["name"],
        "plan": {"planId": str(uuid.uuid4())},
        "timeline": {"id": str(uuid.uuid4())},
        "resources": {"endpoints": [connection]},
        "contextData": {"github": context(github)},
        "variables": {
            "system.github.job": {"value": job["name"]},
            "system.github.results_endpoint": {"value": url},
            "DistributedTask.EnhancedAnnotations": {"value": "true"},
        },
        "steps": [step_message(n, s) for n, s in enumerate(job["steps"], 1)],
    }
    if "env" in job:
        message["environmentVariables"] = [template(job["env"])]
    if "container" in job:
        message["jobContainer"] = template(job["container"])
    if "services" in job:
        message["jobServiceContainers"] = template(job["services"])
    return message


class Service:
    """A job goes queued, offered, acquired, completed. Callers hold `lock`."""

    def __init__(self, args):
        self.args = args
        self.lock = threading.Lock()
        self.jobs = {}
        self.events = []
        self.cancellations = []
        self.switches = {"conflict": False, "token_seconds": 3000, "poll_seconds": args.poll}
        self.token_ends = {}

    def record(self, event, **details):
        entry = {"time": round(time.time(), 3), "event": event, **details}
        self.events.append(entry)
        print(json.dumps(entry), flush=True)

    def add_job(self, spec):
        job = dict(spec, id=str(uuid.uuid4()), number=len(self.jobs) + 1, state="queued")
        self.jobs[job["id"]] = job
        self.record("queued", job=job["name"])

    def cancel(self, name):
        self.cancellations += [j for j in self.jobs.values()
                               if j["name"] == name and j["state"] == "acquired"]

    def next_message(self, status):
        """Return the type and body of what a poll should get now, or None."""
        if self.cancellations:
            job = self.cancellations.pop(0)
            self.record("cancel", job=job["name"])
            return "JobCancellation", {"jobId": job["id"], "timeout": "00:05:00"}
        if status != "Online" and not self.args.eager:
            return None
        for job in self.jobs.values():
            if job["state"] == "completed":
                continue
            if job["state"] == "acquired" or time.monotonic() < job.get("offer_ends", 0):
                return None
            job.update(state="offered", offer_ends=time.monotonic() + self.args.requeue)
            self.record("offered", job=job["name"], status=status)
            return "RunnerJobRequest", {"runner_request_id": job["id"],
                                        "run_service_url": self.args.url}
        return None


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = IDLE_SECONDS

    def log_message(self, *_):
        pass

    def read_body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size)
            self.rfile.readline()
        self.rfile.readline()
        return body

    def reply(self, value, code=200, headers=None):
        data = b"" if value is None else json.dumps(value).encode()
        self.send_response(code)
        for name, content in (headers or {}).items():
            self.send_header(name, content)
        if data:
            self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def issue_token(self, service):
        token, seconds = dummy_token(jti=str(uuid.uuid4())), service.switches["token_seconds"]
        with service.lock:
            service.token_ends[token] = time.monotonic() + seconds
            service.record("token")
        self.reply({"access_token": token, "token_type": "JWT", "expires_in": seconds})

    def token_has_ended(self, service):
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        return time.monotonic() > service.token_ends.get(token, float("inf"))

    def long_poll(self, service, status):
        with service.lock:
            service.record("poll", status=status)
        began = time.monotonic()
        while time.monotonic() < began + service.switches["poll_seconds"]:
            # The listener hangs up whenever its status changes. Offer nothing to a dead poll.
            if select.select([self.connection], [], [], 0.002)[0]:
                self.close_connection = True
                with service.lock:
                    service.record("poll-closed", status=status)
                return
            with service.lock:
                message = service.next_message(status)
            if message:
                self.reply({"messageId": len(service.events), "messageType": message[0],
                            "body": json.dumps(message[1])})
                return
        self.reply(None, 202)

    def run_service(self, service, action, request):
        """Answer acquirejob, renewjob and completejob."""
        with service.lock:
            job = service.jobs[request.get("jobMessageId") or request["jobId"]]
            answer, details = {}, {}
            if action == "acquirejob":
                job["state"] = "acquired"
                answer = job_message(job, service.args.url)
            elif action == "renewjob":
                until = time.gmtime(time.time() + LOCK_SECONDS)
                answer = {"lockedUntil": time.strftime("%Y-%m-%dT%H:%M:%SZ", until)}
            else:
                job["state"] = "completed"
                steps = request.get("stepResults", [])
                notes = request.get("annotations", [])
                notes += [a for s in steps for a in s.get("annotations", [])]
                details = {"result": request["conclusion"], "annotations": notes,
                           "steps": [[s.get("name"), s.get("conclusion")] for s in steps]}
            service.record(action, job=job["name"], **details)
        time.sleep(job.get("delay", {}).get(action, 0))
        return answer

    def results_service(self, service, action, request):
        """Hand out upload addresses on this server and accept everything else."""
        kinds = {"GetJobLogsSignedBlobURL": "log", "GetStepSummarySignedBlobURL": "md",
                 "GetStepLogsSignedBlobURL": "discard"}
        if action not in kinds:
            return {"ok": True}
        job_id = request["workflow_job_run_backend_id"]
        url = f"{service.args.url}blob/{job_id}/{kinds[action]}?signature=none"
        return {"logs_url": url, "summary_url": url, "soft_size_limit": 1 << 20}

    def route(self):
        service = self.server.service
        address = urllib.parse.urlsplit(self.path)
        path = address.path.strip("/").split("/")
        body = self.read_body()

        if path == ["token"]:
            self.issue_token(service)
        elif path == ["message"] and self.token_has_ended(service):
            self.reply(None, 401, {"WWW-Authenticate": "Bearer"})
        elif path == ["message"]:
            self.long_poll(service, urllib.parse.parse_qs(address.query)["status"][0])
        elif path == ["session"] and self.command == "POST" and service.switches["conflict"]:
            with service.lock:
                service.record("conflict")
            self.reply(None, 409)
        elif path == ["session"]:
            with service.lock:
                service.record("session" if self.command == "POST" else "session-deleted")
            self.reply({"sessionId": str(uuid.uuid4())})
        elif path[0] in ("acquirejob", "renewjob", "completejob"):
            self.reply(self.run_service(service, path[0], json.loads(body)))
        elif path[0] == "twirp":
            self.reply(self.results_service(service, path[-1], json.loads(body)))
        elif path[0] == "blob":
            if path[2] in ("log", "md"):
                name = Path(service.jobs[path[1]]["name"]).name
                with open(service.args.log_dir / f"{name}.{path[2]}", "ab") as file:
                    file.write(body)
            self.reply(None, 201)
        elif path[0] == "control":
            with service.lock:
                if path[1] == "job":
                    service.add_job(json.loads(body))
                elif path[1] == "cancel":
                    service.cancel(json.loads(body)["name"])
                elif path[1] == "set":
                    service.switches.update(json.loads(body))
                events = list(service.events)
            self.reply(events)
        else:
            with service.lock:
                service.record("unknown-request", method=self.command, path=address.path)
            self.reply(None, 404)

    do_GET = do_POST = do_PUT = do_DELETE = route

    def handle(self):
        try:
            super().handle()
        except ConnectionError:
            pass  # A stopped or killed runner resets its connections.


def serve(args):
    args.log_dir.mkdir(parents=True, exist_ok=True)
    server = ThreadingHTTPServer(("127.0.0.1", args.port), Handler)
    server.service = Service(args)
    server.serve_forever()


def configure(args):
    settings = {"agentId": 1, "agentName": args.name, "poolId": 1, "disableUpdate": True,
                "serverUrl": args.url, "gitHubUrl": args.url + "example/project",
                "workFolder": "_work", "useV2Flow": True, "serverUrlV2": args.url}
    if args.ephemeral:
        settings["ephemeral"] = True
    credentials = {"scheme": "OAuth", "data": {
        "clientId": str(uuid.uuid4()), "authorizationUrl": args.url + "token",
        "requireFipsCryptography": "True"}}
    files = {args.runner_dir / ".runner": settings, args.runner_dir / ".credentials": credentials,
             args.runner_dir / ".credentials_rsaparams": make_rsa_parameters()}
    if any(path.exists() for path in files):
        sys.exit(f"{args.runner_dir} is already configured; nothing written")
    for path, value in files.items():
        path.write_text(json.dumps(value, indent=2), encoding="utf-8-sig")


def control(args, what, value=None):
    data = None if value is None else json.dumps(value).encode()
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"{args.url}control/{what}", data, timeout=5) as answer:
        return json.load(answer)


def wait(args):
    deadline = time.monotonic() + args.timeout
    while time.monotonic() < deadline:
        for event in control(args, "events"):
            if event["event"] == "completejob" and event["job"] == args.name:
                print(json.dumps(event, indent=2))
                sys.exit(event["result"] != "succeeded")
        time.sleep(0.1)
    sys.exit(f"job {args.name} did not finish in {args.timeout} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--port", type=int, default=8080)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name, function):
        sub = commands.add_parser(name)
        sub.set_defaults(function=function)
        return sub

    sub = command("configure", configure)
    sub.add_argument("runner_dir", type=Path)
    sub.add_argument("--name", default="test-runner")
    sub.add_argument("--ephemeral", action="store_true")
    sub = command("serve", serve)
    sub.add_argument("log_dir", type=Path)
    sub.add_argument("--eager", action="store_true", help="also offer jobs to a Busy poll")
    sub.add_argument("--poll", type=float, default=50, help="seconds a poll is held")
    sub.add_argument("--requeue", type=float, default=60, help="seconds an offer stands")
    sub = command("job", lambda a: control(a, "job", {"name": a.name, "steps": a.steps}))
    sub.add_argument("name")
    sub.add_argument("steps", nargs="+")
    command("cancel", lambda a: control(a, "cancel", {"name": a.name})).add_argument("name")
    sub = command("wait", wait)
    sub.add_argument("name")
    sub.add_argument("--timeout", type=float, default=60)

    args = parser.parse_args()
    args.url = f"http://127.0.0.1:{args.port}/"
    args.function(args)


if __name__ == "__main__":
    main()
