"""The simulated node that a walk runs on, and how each fault is made there."""

import errno
import subprocess
import uuid

from sim.node import GIB, MIB
from support import rocr
from walk.model import GPUS, N_GPUS

BOOT_ID = "/proc/sys/kernel/random/boot_id"


class Bed:
    def __init__(self, rig, style):
        self.rig, self.style, self.gpus = rig, style, rig.simulate(count=N_GPUS).gpus
        self.names, self.runners, self.engines = {key: key for key in GPUS}, {}, {}
        for number, key in enumerate(GPUS):
            self.engines[key] = rig.add_engine(f"{key}.sock")
            rig.mount_tmpfs(rig.folder / key, "size=100m,mode=755")
            self.runners[key] = rig.add_runner(
                key, uid=4200 + number, section=None, DOCKER_HOST=self.engines[key].host,
                ROCR_VISIBLE_DEVICES=",".join(map(str, GPUS[key]))).start()
        self.renew_boot_id()
        subprocess.run(["mount", "--bind", rig.folder / "boot_id", BOOT_ID], check=True)
        rig.cleanups.callback(subprocess.run, ["umount", "-l", BOOT_ID], check=True)
        self.driver = rocr.install(rig) if style == "compute" else None

    def renew_boot_id(self):
        (self.rig.folder / "boot_id").write_text(f"{uuid.uuid4()}\n")

    def write_config(self, model):
        """No passing fault latches, and none is backed off for long."""
        text = (f"[daemon]\ninterval = {'1h' if self.style == 'hook' else '400ms'}\n"
                "backoff_limit = 1s\nlatch_after = 1h\nprobe_timeout = 10s\n[job]\nwait = 100ms\n"
                "[local]\nquiet_time = 300ms\n")
        if self.style != "loop":
            text += "enabled = no\n"
        if self.style == "compute":
            text += "[compute]\nenabled = yes\ninterval = 3s\n"
        for key in sorted(model.enrolled):
            text += (f"[runner {self.names[key]}]\ndirectory = {self.runners[key].directory}\n"
                     "enrolled = yes\n")
        if model.has_typo:
            text += "[job]\nwiat = 1s\n"
        self.rig.config.write_text(text)

    def arguments_for(self, subject):
        if subject in ("node", None):
            return []
        return [self.names[subject]] if subject in GPUS else ["--gpu", self.gpus[subject].address]

    def has_listener(self, key):
        listener = self.runners[key].listener
        return bool(listener) and listener.poll() is None

    def set_fault(self, kind, at, on):
        getattr(self, f"set_{kind}")(at, on)

    def set_leak(self, gpu, on):
        with self.rig.driver_lock:
            self.gpus[gpu].leak(50 * GIB if on else 0)

    def set_access(self, gpu, on):
        self.gpus[gpu].render_node().chmod(0o600 if on else 0o666)

    def set_open(self, gpu, on):
        self.gpus[gpu].set_device(**({"open_error": errno.EIO} if on else {}))

    def set_hot(self, gpu, on):
        celsius = 105 if on else 45
        self.gpus[gpu].sensor("junction").write_text(f"{celsius * 1000}\n")
        self.gpus[gpu].set_metrics(hotspot=celsius)

    def set_docker(self, key, on):
        (self.engines[key].stop if on else self.engines[key].start)()

    def set_arch(self, key, on):
        self.runners[key].set_env(RUNNER_HEALTH_GPU_ARCH="gfx90a" if on else None)

    def set_full(self, key, on):
        filler = self.runners[key].directory / "filler"
        if on:
            filler.write_bytes(bytes(94 * MIB))
        else:
            filler.unlink()

    def set_readonly(self, key, on):
        subprocess.run(["mount", "-o", f"remount,bind,{'ro' if on else 'rw'}",
                        self.runners[key].directory], check=True)
