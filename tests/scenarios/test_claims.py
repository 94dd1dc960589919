"""GPUs that pods have by DRA claims, as the kubelet's List gives them."""

import sys
import uuid

import pytest

from sim.node import GIB
from support.waiting import wait_until

SERVER = r"""
import concurrent.futures, os, pathlib, sys, grpc
os.chdir(sys.argv[1])
server = grpc.server(concurrent.futures.ThreadPoolExecutor(2), [
    grpc.method_handlers_generic_handler("v1.PodResourcesLister", {
        "List": grpc.unary_unary_rpc_method_handler(lambda *_: pathlib.Path("list").read_bytes()),
        "GetAllocatableResources": grpc.unary_unary_rpc_method_handler(lambda *_: b"")})])
server.add_insecure_port("unix:kubelet.sock")
server.start()
server.wait_for_termination()
"""


def field(number, *parts):
    data = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    assert len(data) < 128
    return bytes([number << 3 | 2, len(data)]) + data


def uid_of(pod):
    return uuid.uuid5(uuid.NAMESPACE_DNS, pod)


def list_claims(rig, **pods):
    """Each pod has one device, as (driver, name). The numbers are podresources/v1/api.proto's."""
    reply = b""
    for pod, (driver, name) in pods.items():
        (rig.folder / f"pods/ci_{pod}_{uid_of(pod)}").mkdir(parents=True, exist_ok=True)
        device = field(4, field(2, driver), field(3, "pool"), field(4, name))
        reply += field(1, field(1, pod), field(2, "ci"),
                       field(3, field(1, "job"), field(5, field(2, "claim"), device)))
    (rig.folder / "list.new").write_bytes(reply)
    (rig.folder / "list.new").replace(rig.folder / "list")


@pytest.fixture(autouse=True)
def kubelet(rig, node):
    list_claims(rig)
    rig.spawn(sys.executable, "-c", SERVER, rig.folder)
    wait_until((rig.folder / "kubelet.sock").exists)
    rig.configure(f"[kubernetes]\npods = yes\nkubelet_socket = {rig.folder}/kubelet.sock\n"
                  f"pod_logs = {rig.folder}/pods")


def test_recovery_waits_for_each_claim_that_may_be_of_a_working_gpu(rig, node):
    def until_pod_is_in_the_way(names):
        rig.until(lambda report: report["gpus"][0]["pods"] == names
                  and "a pod has a GPU that works" in (report["recovery"]["obstacle"] or ""))
        assert not ran.exists()
    ran = rig.folder / "ran"
    rig.configure(f"[recovery]\ncommand = touch {ran}")
    list_claims(rig, job=("gpu.amd.com", "gpu-0-128"))
    node.gpus[1].set_ras(ue=1)
    rig.start_daemon()
    until_pod_is_in_the_way(["ci/job"])
    assert "cannot withhold a GPU from a claim" in str(rig.status()["problems"])

    list_claims(rig, job=("gpu.amd.com", "a-name-of-another-form"))
    until_pod_is_in_the_way([])
    list_claims(rig, job=("net.example", "gpu-0-128"))
    wait_until(ran.exists)
    assert "claim" not in str(rig.status()["problems"])


def test_each_pod_that_shares_a_claim_may_use_its_gpu(rig, node):
    list_claims(rig, one=("gpu.amd.com", "gpu-0-128"), two=("gpu.amd.com", "gpu-0-128"))
    holder = rig.spawn("sleep", "600")
    node.gpus[0].hold(holder.pid, 100 * GIB)
    for pod, n_faults in ("one", 0), ("two", 0), ("three", 1):
        rig.put_in_cgroup(holder.pid, f"0::/kubepods/pod{uid_of(pod)}/{'f' * 64}")
        assert len(rig.check().findings("gpu.memory", "fail")) == n_faults
