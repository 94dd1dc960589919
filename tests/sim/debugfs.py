"""The driver's reset file in debugfs."""

import contextlib
import os
import threading

from sim.node import put


class Debugfs:
    """Each GPU's amdgpu_gpu_recover is a pipe. A read of one resets the hive, and returns once
    `may_end` is set."""

    def __init__(self, rig):
        self.node, self.reads, self.ending = rig.node, [], "GPU reset(1) succeeded!"
        self.may_end, self.is_closed = threading.Event(), False
        self.may_end.set()
        for gpu in self.node.gpus:
            path = rig.sysroot / f"sys/kernel/debug/dri/{gpu.address}/amdgpu_gpu_recover"
            path.parent.mkdir(parents=True)
            os.mkfifo(path)
            thread = threading.Thread(target=self.serve, args=(gpu, path))
            thread.start()
            rig.cleanups.callback(self.close, thread, path)

    def serve(self, gpu, path):
        while not self.is_closed:
            with open(path, "w") as pipe:
                if self.is_closed:
                    return
                self.reads.append(gpu.address)
                gpu.log("GPU reset begin!")
                self.may_end.wait()
                for member in self.node.gpus if self.ending else ():
                    # The driver puts an operator's settings back only after a suspend.
                    put(member.pci / "power_dpm_force_performance_level", "auto")
                    put(member.hwmon / "power1_cap",
                        (member.hwmon / "power1_cap_default").read_text().strip())
                    member.log(self.ending)
                # A new pipe, since the reader may not have closed this one yet.
                os.mkfifo(f"{path}.new")
                os.rename(f"{path}.new", path)
                with contextlib.suppress(BrokenPipeError):
                    os.write(pipe.fileno(), b"0\n")

    def close(self, thread, path):
        self.is_closed = True
        self.may_end.set()
        while thread.is_alive():
            os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
            thread.join(0.01)
