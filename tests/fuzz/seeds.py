"""A few good inputs for each target, to start from."""

import json
import re

from sim import metrics
from support.rig import SOURCE

DATA = SOURCE / "tests/data"
ID = "0123456789abcdef" * 4
KERNEL_LINES = re.findall(r'{"(.*)", KERNEL', (SOURCE / "probes/gpu/kernel-lines.c").read_text())
BODY = json.dumps({"runner": "a", "check": "gpu.ras", "for": "1h", "reason": "why", "gate": True,
                   "patience_ms": 1, "repository": "a/b", "run_id": "1", "run_attempt": "2",
                   "server_url": "https://example.org", "accept": True, "workspace": "/a"})
VALUES = ("yes", "1h 30min", "20GiB, 5%", "gfx942,gfx90a", "https://github.com/a/b", "/a//b/",
          "a.service", "0-3, renderD128, 05:00.0", ">=6.2, <7", "6.0-6.4", "{arch}", "[::1]:80")
REPLY = {"log": ["##[a]"], "annotations": [{"level": "error", "title": "a:b", "text": "%"}],
         "env": {"A": "b"}, "summary": {"headline": "a", "lines": ["```"]}}


def state():
    """The fixtures, as if from this boot and from another, and each of their parts alone."""
    saved = {key: value for path in sorted(DATA.glob("state-*.json"), reverse=True)
             for key, value in json.loads(path.read_text()).items()}
    return [json.dumps({**saved, "boot_id": boot}) for boot in ("fuzz", "other")] + [
        json.dumps({"version": 1, "boot_id": "fuzz", key: value}) for key, value in saved.items()]


def requests():
    routes = re.findall(r'{"(GET|POST)", "(.*?)"', (SOURCE / "daemon/api/routes.c").read_text())
    return [f"{method} {path}?since=7d HTTP/1.1\r\nHost: a\r\nContent-Length: {len(BODY)}\r\n\r\n"
            + BODY for method, path in routes] + [
        "POST /v1/hold HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n"
        "2\r\n{}\r\n0\r\n\r\n"]


def kubelet():
    """Both kinds of message, pods with claims, and a stream that only opens."""
    def field(number, value):
        return bytes([number << 3 | 2, len(value)]) + value
    devices = field(1, b"amd.com/gpu") + field(2, b"0000:05:00.0")
    pod = field(1, b"a") + field(2, b"b") + field(3, field(2, devices))
    claims = [field(5, field(2, b"claim") + field(4, field(2, driver) + field(4, name)))
              for driver, name in ((b"gpu.amd.com", b"gpu-1-128"), (b"gpu.amd.com", b"gpu-1-"),
                                   (b"gpu.amd.com", b"gpu-0-4294967296"), (b"net", b"gpu-1-128"))]
    return [b"\1" + field(1, pod), b"\1" + field(1, devices),
            *(b"\1" + 2 * field(1, pod + field(3, claim)) for claim in claims),
            b"\0\0\0\0\4\0\0\0\0\0\0\0\1\1\4\0\0\0\1\x88"]


SEEDS = {
    "env": [text.encode(encoding) for encoding in ("utf-8-sig", "utf-16") for text in (
        "export A='$B' # c\r\nROCR_VISIBLE_DEVICES=1,GPU-00\n", "RUNNER_HEALTH_JOB_WAIT=5s\n")],
    "values": [bytes([row]) + value.encode() for row in range(0, 140) for value in VALUES],
    "config": [text for page in SOURCE.glob("docs/*.md")
               for text in re.findall(r"(?s)```ini\n(.*?)```", page.read_text())],
    "properties": ["simd_count 1216\nsimd_per_cu 4\nlocation_id 1281\ndrm_render_minor 128\n"
                   "gfx_target_version 90402\nunique_id 16404947906286427697\nsize_in_bytes 1\n"],
    "ras": ["ue: 1\nce: 2\nde: 3\n", "0x00000001 : 0x00001000 : R\n", "inaccessible\n"],
    "metrics": [metrics.build(revision, hotspot=45, ticks=9) for revision in range(3, 10)],
    "kernel": [f"6,1,1,-;amdgpu 0000:05:00.0: amdgpu: {re.sub(r'[*#+]', '1', line)}\n"
               for line in KERNEL_LINES] + ["".join(f"3,1,1,-;{line}\n" for line in (
                   "Tasks state (memory values in pages):", "[      1]  0  1  9  5 0 0 0 a",
                   "oom-kill:constraint=CONSTRAINT_MEMCG,oom_memcg=/a,task_memcg=/a,task=a,pid=2",
                   "Memory cgroup out of memory: Killed process 2 (a) total-vm:9kB, anon-rss:5kB",
                   "Out of memory: Killed process 3 (a)", "XFS (sda): log I/O error -5"))],
    "listener": ["".join(f"[2026-01-02 03:04:05Z INFO {line}\n" for line in (
        "BrokerMessageListener] The session for this runner already exists.",
        "BrokerMessageListener] Session created.", "CredentialManager] Creating credential type: x",
        "JobDispatcher] Job request 0 for plan p job j received.",
        "JobDispatcher] Send job request message to worker for job j."))],
    "worker": ["".join(f"[2026-01-02 03:04:05Z INFO {line}\n" for line in (
        "Worker] Version: 2.324.0",
        "Worker] Job message:\n " + json.dumps({"contextData": {"github": {"d": [
            {"k": key, "v": "1"} for key in ("sha", "repository", "run_id")]}}}, indent=2),
        "StepsRunner] Processing step: DisplayName='Tests'",
        "ProcessInvokerWrapper] Finished process 7 with exit code 134, and elapsed time 00:01.",
        "StepsRunner] Update job result with current step result 'Failed'.",
        "StepsRunner] Current state: job state = 'Failed'", f"JobRunner] {end}"))
        for end in ("Job result after all job steps finish: Canceled", "Job initialize failed.",
                    "Job is cancelled during initialize.")],
    "cgroup": [f"/user.slice/user@1.service/a.slice/b.service/docker-{ID}.scope",
               f"/kubepods/pod1a2b3c4d-1a2b-1a2b-1a2b-1a2b3c4d5e6f/{ID}"],
    "state": state(),
    "history": (DATA / "history-1.jsonl").read_text().splitlines(keepends=True),
    "request": requests(),
    # The preface, empty settings, the headers of List, and an empty message.
    "health": [b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"
               b"\0\0\x26\1\4\0\0\0\1\x83\x86\1\1x\4\x1f/metricssvc.MetricsService/List"
               b"\0\0\5\0\1\0\0\0\1\0\0\0\0\0"],
    "kubelet": kubelet(),
    "clients": [f"drm-pdev:\t0000:05:00.0\ndrm-{key}-vram:\t1024{unit}\n"
                for key in ("memory", "resident") for unit in ("", " KiB", " MiB")],
    "mailbox": ["hold --gpu=05:00.0 --reason 'a - b'", "clear gpu.ras --accept", "repair --reboot",
                '{"type":"ADDED","object":{"metadata":{"annotations":{"a":"b"}}}}\n{"type":',
                '{"type":"ERROR","object":{"code":410}}\n'],
    "pod": ['limits: {"amd.com/gpu": "2"} # amd.com/gpu: 8\n  amd.com/cpx_nps4: 16\n',
            "--group-add 110 --device /dev/dri/renderD136 --device=/dev/kfd",
            "HIP_VISIBLE_DEVICES=1\nOTHER=1\n"],
    "rdma": ["4: ACTIVE\n", "400 Gb/sec (4X NDR)\n"],
    "reply": [f"HTTP/1.1 200 OK\r\n\r\n{json.dumps(REPLY)}\n",
              "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}",
              "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\n\r\n"],
}
