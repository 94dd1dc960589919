"""A cluster of one node, with a real kubelet, containerd, scheduler and controller manager."""

import contextlib
import json
import os
import subprocess
from pathlib import Path

from support.real_runner import CACHE
from support.rig import BUILD, SOURCE
from support.services import KUBE, Cluster
from support.waiting import wait_until

IMAGES = BUILD / "images"
NODE, ADDRESS, SERVICE_PORT = "gpu-1", "10.96.0.1", 8123
CONTAINERD = """
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "docker.io/library/pause:1"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {bin_dir = "/usr/lib/cni"}
"""
NETWORK = {"cniVersion": "0.4.0", "name": "bed", "plugins": [{
    "type": "ptp", "ipMasq": False,
    "ipam": {"type": "host-local", "subnet": "10.88.0.0/24",
             "routes": [{"dst": f"{ADDRESS}/32"}]}}]}
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
    "address": ADDRESS, "authorization": {"mode": "AlwaysAllow"},
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "cgroupDriver": "cgroupfs", "failSwapOn": False, "protectKernelDefaults": True,
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "makeIPTablesUtilChains": False, "oomScoreAdj": 0, "cpuCFSQuota": False,
    "imageGCHighThresholdPercent": 100, "evictionHard": {"memory.available": "10Mi"},
    "nodeStatusUpdateFrequency": "1s"}


def cgroup_homes(name):
    """Below our own in each hierarchy of version 1, so that the limits on us still hold."""
    lines = [line.split(":") for line in Path("/proc/self/cgroup").read_text().split()]
    return [Path(f"/sys/fs/cgroup/{controller.removeprefix('name=')}{path}", name)
            for _, controller, path in lines if controller]


class KubeletCluster(Cluster):
    """The API server is at the address that pods are told of, so they need no proxy."""

    def __init__(self, rig):
        assert "TEST_ISOLATED" in os.environ and cgroup_homes(""), "needs root, and cgroup v1"
        subprocess.run(["ip", "address", "add", f"{ADDRESS}/32", "dev", "lo"], check=True)
        super().__init__(rig, ADDRESS, 443)
        self.rig, self.bed, self.host = rig, rig.folder / "bed", rig.folder / "bed/host"
        self.prepare()
        for program, *flags in (
                ["kube-scheduler"],
                ["kube-controller-manager", f"--root-ca-file={self.ca}", "--controllers=daemonset,"
                 "root-ca-cert-publisher,serviceaccount,garbagecollector,nodelifecycle,job,"
                 "ttl-after-finished"]):
            self.spawn(program, KUBE / program, "--kubeconfig", self.config, "--leader-elect=false",
                       "--secure-port=0", *flags)
        bed = self.spawn("bed", SOURCE / "tests/tools/kubelet-bed", self.bed)
        wait_until(lambda: bed.poll() is not None or " Ready " in self.run("get nodes"), 180,
                   self.explain, 0.5)
        assert bed.poll() is None, self.explain()
        self.run(f"label node {NODE} runner-health/enabled=true")

    def spawn(self, name, *command):
        with open(self.rig.folder / f"{name}.log", "w") as log:
            return self.rig.spawn(*command, stdout=log, stderr=log)

    def explain(self):
        logs = self.rig.folder / "bed.log", self.bed / "kubelet.log"
        return [log.read_text()[-1500:] for log in logs if log.exists()]

    def prepare(self):
        bed, homes = self.bed, cgroup_homes(self.rig.folder.name)
        for name in "root", "upper", "work", "images":
            (bed / name).mkdir(parents=True)
        layers = f"lowerdir={CACHE}/kubelet-tree,upperdir={bed}/upper,workdir={bed}/work"
        subprocess.run(["mount", "-t", "overlay", "test", "-o", layers, bed / "root"], check=True)
        self.rig.cleanups.callback(subprocess.run, ["umount", "-l", bed / "root"], check=True)
        self.rig.cleanups.callback(wait_until, lambda: self.remove_cgroups(homes), 60)
        subprocess.run(["cp", *IMAGES.glob("*.tar"), bed / "images"], check=True)
        (bed / "root/etc/cni/net.d").mkdir(parents=True, exist_ok=True)
        for name, text in {"cgroups": "".join(f"{home}\n" for home in homes),
                           "containerd.toml": CONTAINERD, "kubelet.json": json.dumps(KUBELET),
                           "kubeconfig": self.config.read_text(), "root/etc/resolv.conf": "",
                           "root/etc/machine-id": 32 * "1", "root/etc/hosts": "",
                           "root/etc/cni/net.d/10.conflist": json.dumps(NETWORK)}.items():
            (bed / name).write_text(text)

    @staticmethod
    def remove_cgroups(homes):
        for home in homes:
            for folder, _, _ in os.walk(home, topdown=False):
                with contextlib.suppress(OSError):
                    os.rmdir(folder)
        return not any(home.exists() for home in homes)
