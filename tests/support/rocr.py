"""The real ROCr, for the built-in test on a simulated node."""

import json
import os
import shutil
from pathlib import Path

from sim.driver import Driver
from support.rig import BUILD

PREFIX = Path(os.environ.get("TEST_CACHE", "/nonexistent")) / "rocr"
LIBRARY = PREFIX / "lib/libhsa-runtime64.so.1"
HELPER = "runner-health-gpu-test"


def is_available():
    return PREFIX.with_suffix(".ready").exists() and "TEST_ISOLATED" in os.environ


def install(rig):
    """The helper gets no environment, so a script in its place loads the simulator. That also
    leaves what it was given in helper.log. Returns the driver."""
    real = rig.folder / "real"
    real.mkdir()
    for program in BUILD / HELPER, BUILD / "tests/kfd.so":
        shutil.copy(program, real)
    log = rig.folder / "helper.log"
    log.touch()
    log.chmod(0o666)
    # UBSan would otherwise bring in this machine's libstdc++, which is too old for this ROCr.
    newer = f":{PREFIX}/lib/libstdc++.so.6" * ("sanitized" in BUILD.name)
    variables = {**rig.environment, "LD_PRELOAD": f"{real}/kfd.so:{rig.bin}/shim.so{newer}"}
    (rig.bin / HELPER).write_text(f"""#!/bin/sh
read -r given </proc/$$/environ
echo "$1 [$given]" >>{log}
export {" ".join(f"{name}='{value}'" for name, value in variables.items())}
exec {real / HELPER} "$@"
""")
    (rig.bin / HELPER).chmod(0o755)
    link = rig.sysroot / "opt/rocm/lib" / LIBRARY.name
    link.parent.mkdir()
    link.symlink_to(LIBRARY)
    # The probe of ROCm follows that link below the sysroot.
    (rig.sysroot / LIBRARY.parent.relative_to("/")).mkdir(parents=True)
    (rig.sysroot / LIBRARY.relative_to("/")).touch()
    driver = Driver(rig.node, rig.driver_lock)
    rig.cleanups.callback(driver.stop)
    rig.cleanups.callback(rig.stop_daemon)
    return driver


def run_test(rig, *arguments, expect):
    """Through the daemon, if there is one."""
    result = rig.cli("test", "--json", "--sysroot", rig.sysroot, "--state-dir", rig.state_dir,
                     *arguments)
    reply = json.loads(result.stdout)
    assert result.returncode == expect, [row["message"] for row in reply["gpus"]]
    return reply


def results(reply):
    return [row["result"] for row in reply["gpus"]]
