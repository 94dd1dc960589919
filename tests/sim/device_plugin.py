"""A stand-in for AMD's device plugin, on the real gRPC library. It behaves as GetAMDGPUs(),
ListAndWatch(), Allocate() and PopulatePerGPUDHealth() of ROCm/k8s-device-plugin do.

    device_plugin poll HEALTH_SOCKET [METHOD]            prints the devices to withhold
    device_plugin serve HEALTH_SOCKET SYSROOT FOLDER     registers with the kubelet in FOLDER
    device_plugin export HEALTH_SOCKET                   plays AMD's exporter, which finds no fault
"""

import concurrent.futures
import importlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import grpc

PULSE_SECONDS = 0.5
HEALTH_SERVICE = "metricssvc.MetricsService"


def load_messages():
    source = Path(__file__).with_suffix(".proto")
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["protoc", f"-I{source.parent}", f"--python_out={folder}", source.name],
                       check=True)
        sys.path.append(folder)
        return importlib.import_module("device_plugin_pb2")


messages = load_messages()


def call(path, method, request):
    with grpc.insecure_channel(f"unix://{path}", [("grpc.enable_http_proxy", 0),
                                                  ("grpc.default_authority", "localhost")]) as line:
        return line.unary_unary(method)(request.SerializeToString(), timeout=5)


def poll(path, method=f"/{HEALTH_SERVICE}/List"):
    states = messages.States.FromString(call(path, method, messages.Empty()))
    return sorted(state.device for state in states.gpus if state.health == "unhealthy")


def find_devices(sysroot):
    """Each id, with its render minor."""
    nodes = Path(sysroot, "sys/class/kfd/kfd/topology/nodes").glob("*/properties")
    minors = [int(re.search(r"drm_render_minor (\d+)", node.read_text())[1]) for node in nodes]
    return {Path(sysroot, f"sys/class/drm/renderD{minor}/device").resolve().name: minor
            for minor in minors if minor}


def serve(health_socket, sysroot, folder):
    devices = find_devices(sysroot)

    def find_sick():
        if not Path(sysroot, "sys/class/kfd/kfd").exists():
            return list(devices)
        try:
            return poll(health_socket)
        except grpc.RpcError:
            return []

    def list_and_watch(request, context):
        """The first reply calls every GPU healthy. The socket is asked from the first pulse on."""
        sick = []
        while True:
            yield messages.Devices(devices=[
                {"id": name, "health": "Unhealthy" if name in sick else "Healthy"}
                for name in devices]).SerializeToString()
            time.sleep(PULSE_SECONDS)
            sick = find_sick()

    def grant(ids):
        paths = ["/dev/kfd", *(f"/dev/dri/renderD{devices[name]}" for name in ids)]
        return {"devices": [{"container_path": path, "host_path": path, "permissions": "rw"}
                            for path in paths]}

    def allocate(request, context):
        wishes = messages.Wishes.FromString(request).containers
        return messages.Grants(containers=[grant(wish.ids) for wish in wishes]).SerializeToString()

    server = grpc.server(concurrent.futures.ThreadPoolExecutor(4), [
        grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", {
            "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda *_: b""),
            "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
            "Allocate": grpc.unary_unary_rpc_method_handler(allocate)})])
    server.add_insecure_port(f"unix://{folder}/amd")
    server.start()
    call(f"{folder}/kubelet.sock", "/v1beta1.Registration/Register",
         messages.Registration(version="v1beta1", endpoint="amd", resource="amd.com/gpu"))
    server.wait_for_termination()


def export(health_socket):
    """The exporter takes the path from whoever has it, and deletes it when it exits."""
    path = Path(health_socket)
    path.parent.mkdir(exist_ok=True)
    # A socket's path has at most 107 bytes.
    os.chdir(path.parent)
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    server = grpc.server(concurrent.futures.ThreadPoolExecutor(2), [
        grpc.method_handlers_generic_handler(HEALTH_SERVICE, {
            "List": grpc.unary_unary_rpc_method_handler(lambda *_: b"")})])
    path.unlink(missing_ok=True)
    server.add_insecure_port(f"unix:{path.name}")
    server.start()
    print("serving", flush=True)
    signal.sigwait({signal.SIGTERM})
    path.unlink(missing_ok=True)
    os._exit(0)


if __name__ == "__main__":
    command = {"poll": poll, "serve": serve, "export": export}[sys.argv[1]]
    print(json.dumps(command(*sys.argv[2:])))
