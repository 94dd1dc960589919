"""Our calls to the kubelet, against gRPC's own server. tests/cluster has a real kubelet."""

import sys

from support.waiting import wait_until

# List answers with a message that is larger than HTTP/2's first window, in a field that we skip.
# While the file "refuse" exists, a status of failure follows that message.
SERVER = r"""
import concurrent.futures, os, sys, grpc
os.chdir(sys.argv[1])

def list_pods(request, context):
    yield b"\x7a\x80\x80\x10" + bytes(1 << 18)
    if os.path.exists("refuse"):
        context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "rate limit")

def offer(request, context):
    open("offered", "w").close()
    return b""

server = grpc.server(concurrent.futures.ThreadPoolExecutor(2), [
    grpc.method_handlers_generic_handler("v1.PodResourcesLister", {
        "List": grpc.unary_stream_rpc_method_handler(list_pods),
        "GetAllocatableResources": grpc.unary_unary_rpc_method_handler(offer)})])
server.add_insecure_port("unix:kubelet.sock")
server.start()
server.wait_for_termination()
"""


def test_reply_counts_only_with_a_status_of_success(rig, node):
    (rig.folder / "refuse").touch()
    rig.spawn(sys.executable, "-c", SERVER, rig.folder)
    wait_until((rig.folder / "kubelet.sock").exists)
    rig.configure(f"[kubernetes]\npods = yes\nkubelet_socket = {rig.folder}/kubelet.sock")
    rig.start_daemon()
    rig.until(lambda report: "kubelet.sock: Remote I/O error" in str(report["problems"]))
    assert not (rig.folder / "offered").exists()

    (rig.folder / "refuse").unlink()
    rig.until(lambda report: "kubelet" not in str(report["problems"]))
    assert (rig.folder / "offered").exists()
