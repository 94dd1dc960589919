"""Holds the simulator against the driver. `runner-health capture` says which files and ioctls we
use, and what each gave. Numbers may differ, and names, formats and errors may not."""

import errno
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from driver.node import ADDRESSES
from sim.node import GIB
from support import rocr
from support.rig import BUILD

pytestmark = pytest.mark.guest
ASK_KFD = Path(__file__).with_name("ask_kfd.py")
PCI_DEVICES = "sys/bus/pci/devices"
KFD_IS_UNUSED = 'test -z "$(ls /sys/class/kfd/kfd/proc)"'


@pytest.fixture(scope="module", autouse=True)
def without_daemon(booted):
    """Its probes would come and go in KFD's list of processes."""
    booted.run("systemctl stop runner-health.socket runner-health.service")


@pytest.fixture
def node(rig):
    node = rig.simulate(count=2)
    for gpu in node.gpus:  # The guest has no IOMMU.
        shutil.rmtree(gpu.pci / "iommu_group")
    return node


def shape(path):
    if path.is_symlink():
        return path.readlink().name
    content = path.read_bytes()
    if path.name == "gpu_metrics":
        return len(content), content[:4]  # the header has its size and revision
    if path.name == "config":
        return len(content), content[:4]  # the ids
    if path.name in ("unique_id", "vbios_version"):
        return re.sub(rb"\w+", b"0", content)
    if path.parent.name in ("dev", "dri"):  # what the ioctls answered, up to the size of VRAM
        return content.split()[:4]
    if path.name == "properties" or path.name.startswith("aer_dev_"):
        assert re.fullmatch(rb"(\w+ \d+\n)+", content), path
        return set(content.split()[::2])
    return re.sub(rb"0x[0-9a-f]+|\d+", b"0", content)


def files_below(folder):
    return [Path(parent, name) for parent, _, names in os.walk(folder) for name in names]


def describe(archive, addresses):
    """{name: shape}, where the names are the same on any node."""
    root = archive.with_suffix("")
    root.mkdir()
    subprocess.run(["tar", "-xf", archive, "-C", root, "--strip-components=1"], check=True)
    # A device that is empty was only looked at, for a runner's rights.
    shapes = {str(path.relative_to(root)): shape(path) for path in files_below(root / "dev")
              if path.name != "kmsg" and path.stat().st_size}
    for index, address in enumerate(addresses):
        gpu = (root / PCI_DEVICES / address).resolve()
        for path in files_below(gpu):
            name = re.sub(r"hwmon\d+", "hwmon", str(path.relative_to(gpu)))
            shapes[f"gpu{index}/{name}"] = shape(path)
        shapes |= {f"gpu{index}/../{path.name}": shape(path) for path in gpu.parent.glob("*")
                   if path.is_file() and gpu.exists()}
    kfd = root / "sys/class/kfd/kfd"
    # The capture makes a note of each process that uses a GPU. Any other is one of its own probes.
    users = [note.parent for note in kfd.glob("proc/*/identity")]
    for path in [path for folder in (kfd / "topology", *users) for path in files_below(folder)]:
        if path.name != "identity":
            is_cpu = path.name == "properties" and "simd_count 0\n" in path.read_text()
            name = re.sub(r"\d+", "N", str(path.relative_to(kfd)))
            shapes[f"kfd/{name}{' of a CPU' * is_cpu}"] = shape(path)
    return shapes


def capture_both(guest, rig):
    real, simulated = rig.folder / "real.tgz", rig.folder / "simulated.tgz"
    guest.run("rm -f /tmp/capture; runner-health capture /tmp/capture")
    real.write_bytes(guest.read("/tmp/capture"))
    rig.cli("capture", simulated, "--sysroot", rig.sysroot, expect=0)
    return describe(real, ADDRESSES), describe(simulated, [gpu.address for gpu in rig.node.gpus])


def differences(real, simulated):
    """Of a list of keys and numbers, the simulator may leave out those that nothing reads."""
    pairs = {name: (real.get(name), simulated.get(name)) for name in real | simulated}
    return {name: (theirs, ours) for name, (theirs, ours) in pairs.items()
            if not (ours <= theirs if type(ours) is type(theirs) is set else ours == theirs)}


def compare(guest, rig):
    """Returns the names that were compared."""
    real, simulated = capture_both(guest, rig)
    assert differences(real, simulated) == {}
    return set(real)


def test_gpu_in_use(guest, rig, node):
    guest.start_unit("busy", "use-gpu --mib 1024 --then stay")
    node.gpus[0].hold(rig.spawn("sleep", "infinity").pid, GIB)
    rig.cleanups.callback(guest.run, "systemctl stop busy")
    assert {"kfd/proc/N/queues/N/gpuid", "kfd/proc/N/vram_N"} <= compare(guest, rig)


def test_idle_node(guest, rig, node):
    guest.await_success(KFD_IS_UNUSED)
    assert {"dev/kfd", "dev/dri/renderD136", "gpu1/gpu_metrics"} <= compare(guest, rig)


def test_gpu_that_is_not_attached(guest, rig, node):
    guest.write("/tmp/ask_kfd.py", ASK_KFD.read_text())
    real = guest.run("python3 /tmp/ask_kfd.py /dev/kfd "
                     "$(cat /sys/class/kfd/kfd/topology/nodes/1/gpu_id)")
    rocr.install(rig)
    simulated = subprocess.check_output(
        [sys.executable, ASK_KFD, node.root / "dev/kfd", str(node.gpus[0].gpu_id())],
        env={**rig.environment, "LD_PRELOAD": f"{BUILD}/tests/kfd.so:{rig.bin}/shim.so"})
    assert json.loads(simulated) == json.loads(real)


def test_errors_in_a_reset(guest, rig, node):
    """File by file, since a capture would wait for the reset's end."""
    def ask_driver(name):
        copy = rig.folder / Path(name).name
        try:
            copy.write_bytes(guest.read(f"/{PCI_DEVICES}/{ADDRESSES[0]}/{name}"))
        except OSError as error:
            return int(re.search(r"\((\d+),", str(error))[1])  # The agent sends its repr().
        return shape(copy)

    def ask_simulator(name):
        note = node.gpus[0].pci / f"{name}.errno"
        return int(note.read_text()) if note.exists() else shape(note.with_suffix(""))

    # These two come from the PCI core, and are no text.
    names = [name.removeprefix("gpu0/").replace("hwmon/hwmon", "hwmon/hwmon0")
             for name in capture_both(guest, rig)[0]
             if name.startswith("gpu0/") and name not in ("gpu0/driver", "gpu0/config")]
    # An open of /dev/kfd waits for any process that is exiting, and that for the reset's end.
    guest.await_success(KFD_IS_UNUSED)
    with guest.kept_in_reset():
        real = {name: ask_driver(name) for name in names}
        kfd = guest.run(": </dev/kfd", check=False)
    node.begin_reset()

    assert errno.EPERM in real.values()
    assert differences(real, {name: ask_simulator(name) for name in names}) == {}
    finding = rig.check().finding("gpu.open", subject="/dev/kfd")
    assert kfd and kfd.strip().split(": ")[-1] in finding["message"]


def test_unplugged_gpu(guest, rig, node):
    guest.write(f"/{PCI_DEVICES}/{ADDRESSES[1]}/remove", "1")
    node.gpus[1].unplug(locks_kfd=True)
    assert not any(name.startswith("gpu1/") for name in compare(guest, rig))
    real = guest.run("ls /dev/dri /sys/class/drm").split()
    for folder in "dev/dri", "sys/class/drm":
        assert {path.name for path in (node.root / folder).glob("renderD*")} == {
            name for name in real if name.startswith("renderD")}
