"""The container image by itself, with its static hook and its ROCr."""

import json
import os
import subprocess

from support import rocr
from support.kubelet import IMAGES


def run(*command):
    result = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    assert result.returncode == 0, (result.stdout + result.stderr)[-4000:]
    return result.stdout


def test_image_runs_the_daemon_the_hook_and_the_gpu_test(rig, node):
    buildah = ["buildah", "--root", rig.folder / "images", "--runroot", rig.folder / "run",
               "--storage-driver", "overlay"]
    container = run(*buildah, "from", f"docker-archive:{IMAGES}/product.tar").strip()
    rig.cleanups.callback(subprocess.run, ["umount", "-R", rig.folder / "images/overlay"])
    rig.cleanups.callback(run, *buildah, "rm", container)
    entrypoint = json.loads(run(*buildah, "inspect", container))["OCIv1"]["config"]["Entrypoint"]

    inside = [*buildah, "run", "--isolation", "chroot", "-v", f"{rig.folder}/shared:/shared", "-v",
              f"{rig.sysroot}:/node", container]
    (rig.folder / "shared").mkdir()
    (rig.folder / "shared/conf").write_text(rig.config.read_text())
    output = run(*inside, "sh", "-ec", f"""
        {entrypoint[0]} --config /shared/conf --socket /shared/api.sock --sysroot /node &
        until runner-health status --socket /shared/api.sock; do sleep 0.1; kill -0 $!; done
        cp /usr/libexec/runner-health/static/* /shared
        runner-health hold --socket /shared/api.sock
        # With no library at all.
        chroot /shared /runner-health-hook wait --socket /api.sock --timeout 0 2>&1 || true
        kill $!; wait""")
    assert "8 GPUs" in output and "gave up waiting: it is held" in output
    assert os.access(rig.folder / "shared/job-started.sh", os.X_OK)

    # With the image's own helper and ROCr.
    driver, helper = rocr.install(rig), f"/usr/libexec/runner-health/{rocr.HELPER}"
    library = rig.sysroot / "opt/rocm/lib" / rocr.LIBRARY.name
    library.unlink()
    (rig.sysroot / "usr/lib/x86_64-linux-gnu").mkdir(parents=True)
    (rig.sysroot / "usr/lib/x86_64-linux-gnu" / library.name).symlink_to(
        f"/usr/lib/x86_64-linux-gnu/{library.name}")
    output = run(*inside[:-1], *(word for name in ("bin", "real", "node", "helper.log") for word in
                                 ("-v", f"{rig.folder / name}:{rig.folder / name}")),
                 container, "sh", "-ec", f"""
        cp {helper} {rig.folder}/real; cp {rig.bin / rocr.HELPER} {helper}
        runner-health test --deep --gpu {node.gpus[0].address} --sysroot {rig.sysroot}""")
    assert "passed the deep test" in output and driver.sessions[0].copies
