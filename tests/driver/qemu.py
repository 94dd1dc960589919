"""A Debian guest under QEMU's software emulation, with the models of its GPUs. It has no network,
and what it writes is lost when it ends."""

import base64
import contextlib
import json
import os
import socket
import subprocess
import sys
import time

from sim.node import GIB
from support.real_runner import CACHE
from support.rig import BUILD

IMAGE = CACHE / "guest"
# Above [gpu] vram_held_above, and no more, since the deep test takes it all from this machine.
VRAM_BYTES = 4 * GIB
RAM = "3G"
# In the guest's time, and in this machine's. Both are only there to end a test that has failed.
PATIENCE_SECONDS, SILENCE_SECONDS = 180, 900


def is_available():
    return IMAGE.with_suffix(".ready").exists() and "TEST_ISOLATED" in os.environ


def qemu_command():
    root = IMAGE / "qemu/usr"
    libraries = root / "lib/x86_64-linux-gnu"
    return [
        "env", f"QEMU_MODULE_DIR={libraries}/qemu", libraries / "ld-linux-x86-64.so.2",
        "--library-path", libraries, root / "bin/qemu-system-x86_64",
        "-L", root / "share/qemu", "-L", root / "share/seabios",
        "-nodefaults", "-nic", "none", "-display", "none", "-accel", "tcg",
        # The guest's clock counts its instructions, so a slow or busy machine trips no time limit
        # of the product's or the driver's.
        "-icount", "shift=1",
        # With a hypervisor's flag, the driver would take the GPUs for passed through.
        "-cpu", "Nehalem,-hypervisor",
        "-m", RAM, "-object", f"memory-backend-memfd,id=ram,size={RAM},share=on",
        "-M", "q35,memory-backend=ram",
        # So that the kernel itself handles PCIe's errors and unplugs.
        "-global", "ICH9-LPC.acpi-pci-hotplug-with-bridge-support=off",
        "-kernel", IMAGE / "vmlinuz", "-initrd", IMAGE / "initrd",
        # With one CPU, a driver that spins must give way. The last four only save time.
        "-append", "console=ttyS0 quiet log_buf_len=4M preempt=full apparmor=0 mitigations=off "
                   "init_on_alloc=0 initcall_blacklist=ftrace_check_for_weak_functions",
        "-drive", f"file={IMAGE}/disk,format=raw,if=virtio,snapshot=on"]


class Guest:
    def __init__(self, folder, n_gpus=2):
        self.folder, self.cleanups, self.processes = folder, contextlib.ExitStack(), []
        self.n_gpus, self.controls = n_gpus, []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cleanups.close()

    def spawn(self, *command, files):
        process = subprocess.Popen([str(word) for word in command], stdin=subprocess.DEVNULL,
                                   pass_fds=[file.fileno() for file in files])
        self.processes.append(process)
        self.cleanups.callback(process.wait)
        self.cleanups.callback(process.kill)

    def make_line(self):
        """Returns our end, and the one to give away."""
        ours, theirs = socket.socketpair()
        ours.settimeout(SILENCE_SECONDS)
        return self.cleanups.enter_context(ours), theirs

    def start_gpu(self, index, vram):
        """Returns QEMU's arguments for it."""
        path = str(self.folder / f"gpu{index}")
        control, theirs = self.make_line()
        self.controls.append(control)
        with theirs, socket.create_server(path, family=socket.AF_UNIX) as listener:
            files = vram, listener, theirs
            self.spawn(sys.executable, "-m", "driver.model", index, self.n_gpus,
                       *[file.fileno() for file in files], BUILD / "tests/lanes.so", files=files)
        device = {"driver": "vfio-user-pci", "id": f"gpu{index}", "bus": f"port{index}",
                  "x-msg-timeout": 1000 * SILENCE_SECONDS, "socket": {"type": "unix", "path": path}}
        return ["-device", f"pcie-root-port,id=port{index},chassis={index},x-speed=32,x-width=16",
                "-device", json.dumps(device)]

    def boot(self):
        with open(os.memfd_create("vram"), "wb") as vram:
            vram.truncate(self.n_gpus * VRAM_BYTES)
            gpus = [word for index in range(self.n_gpus) for word in self.start_gpu(index, vram)]
        (agent, far_agent), (monitor, far_monitor) = self.make_line(), self.make_line()
        self.agent, self.qmp = agent.makefile("rw"), monitor.makefile("rw")
        with far_agent, far_monitor:
            self.spawn(*qemu_command(), *gpus, "-serial", f"file:{self.folder}/console",
                       "-chardev", f"socket,id=qmp,fd={far_monitor.fileno()}",
                       "-qmp", "chardev:qmp",
                       "-chardev", f"socket,id=agent,fd={far_agent.fileno()}",
                       "-device", "virtio-serial-pci",
                       "-device", "virtserialport,chardev=agent,name=agent",
                       files=(far_agent, far_monitor))
        self.ask_qemu("qmp_capabilities")
        self.await_boot()

    def await_boot(self):
        assert json.loads(self.agent.readline()) == {"started": True}
        self.run("systemctl is-system-running --wait", check=False)

    def reboot(self):
        self.run("systemd-run --on-active=1 --timer-property=AccuracySec=1ms systemctl reboot")
        self.await_boot()

    def is_intact(self):
        """A model ends at anything that it does not understand."""
        return all(process.poll() is None for process in self.processes)

    def ask_qemu(self, command, **arguments):
        print(json.dumps({"execute": command, "arguments": arguments}), file=self.qmp, flush=True)
        for line in self.qmp:
            reply = json.loads(line)
            assert "error" not in reply, reply
            if "return" in reply:
                return reply["return"]
        raise AssertionError("QEMU has ended")

    def monitor(self, command):
        return self.ask_qemu("human-monitor-command", **{"command-line": command})

    def fault(self, gpu, word, value=1):
        """See Gpu.control()."""
        self.controls[gpu].send(f"{word} {value}".encode())
        return json.loads(self.controls[gpu].recv(16))

    def has_stuck_queue(self, gpu):
        return self.fault(gpu, "is-stuck")

    def call(self, *words):
        """One of the functions of guest/agent."""
        assert self.is_intact()
        print(json.dumps(words), file=self.agent, flush=True)
        answer = json.loads(self.agent.readline())
        if "error" in answer:
            raise OSError(answer["error"])
        return answer["result"]

    def run(self, script, check=True):
        """As root. Returns what it printed."""
        status, output = self.call("run", script)
        assert not check or status == 0, f"{script}: {output}"
        return output

    def read(self, path):
        return base64.b64decode(self.call("read", str(path)))

    def write(self, path, content):
        self.call("write", str(path), base64.b64encode(os.fsencode(content)).decode())

    def uptime(self):
        return float(self.read("/proc/uptime").split()[0])

    def wait_for(self, condition, explain=lambda: ""):
        """Returns its first true value. It asks seldom, since answering keeps the guest busy."""
        deadline = self.uptime() + PATIENCE_SECONDS
        while not (value := condition()):
            assert self.uptime() < deadline, explain()
            time.sleep(1)
        return value

    def await_success(self, script):
        self.wait_for(lambda: self.call("run", script)[0] == 0, lambda: script)
