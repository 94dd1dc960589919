"""Builds the images of tests/cluster, as Docker archives: ours from its Containerfile, and those of
the runner, its Docker sidecar and a pod's sandbox from the tests' Debian tree."""

import hashlib
import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from support.kubelet import IMAGES, SERVICE_PORT
from support.machine import DOCKER_CONFIG, TREE
from support.real_runner import CACHE, CONDA, PACKAGE, SERVICE
from support.rig import SOURCE

WORK = IMAGES / "work"
PATH = "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def run(*command, **options):
    return subprocess.run([str(word) for word in command], check=True, text=True,
                          stdout=subprocess.PIPE, **options).stdout.strip()


def build_product():
    buildah = ["buildah", "--root", WORK / "store", "--runroot", WORK / "run",
               "--storage-driver", "overlay"]
    base = run(*buildah, "from", "scratch")
    run(*buildah, "add", "-q", base, CACHE / "base-tree", "/")
    run(*buildah, "commit", "-q", "--rm", base, "localhost/base")
    run("make", "-s", "image", f"BUILDAH={shlex.join(map(str, buildah))}",
        "IMAGE_OPTIONS=--pull-never --build-arg BASE=localhost/base",
        f"IMAGE_FILE={IMAGES}/product.tar", cwd=SOURCE)
    subprocess.run(["umount", "-q", "-R", WORK / "store/overlay"])


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


def fill_runner(root):
    """Its run.sh waits for the mock service, which a test starts on the pod's loopback."""
    home = root / "home/runner"
    shutil.copytree(PACKAGE, home, ignore=shutil.ignore_patterns("externals"))
    write(home / "externals/node20/bin/node", "#!/bin/sh\n")
    (home / "run.sh").rename(home / "real-run.sh")
    write(home / "run.sh", f"#!/bin/bash\nuntil (: >/dev/tcp/127.0.0.1/{SERVICE_PORT}) 2>/dev/null;"
          " do sleep 0.1; done\nexec /home/runner/real-run.sh\n")
    run(sys.executable, SERVICE, "--port", SERVICE_PORT, "configure", home, "--name", "arc",
        "--ephemeral")
    (root / "usr/local/conda").mkdir(parents=True)
    run("cp", "-a", *CONDA.glob("lib/libicu*.so*"), *CONDA.glob("lib/libstdc++.so*"),
        root / "usr/local/conda")
    write(root / "etc/passwd", "root:x:0:0::/:/bin/sh\nrunner:x:1001:1001::/home/runner:/bin/sh\n")
    write(root / "etc/group", "root:x:0:\nrunner:x:1001:\ndocker:x:123:runner\n")
    run("chown", "-R", "1001:1001", home)


def build_others():
    fill_runner(WORK / "runner")
    write(WORK / "sidecar/etc/docker/daemon.json", json.dumps(DOCKER_CONFIG))
    (WORK / "pause").mkdir()
    shutil.copy(TREE / "bin/busybox", WORK / "pause/sleep")
    digests = {}
    for name in "base", "runner", "sidecar", "pause":
        run("tar", "-C", TREE if name == "base" else WORK / name, "--exclude=./dev/*",
            "--exclude=./usr/share/doc", "--exclude=./usr/share/locale", "--exclude=./var/cache",
            "--exclude=./var/lib/apt", "-cf", WORK / f"{name}.tar", ".")
        digests[name] = "sha256:" + hashlib.sha256((WORK / f"{name}.tar").read_bytes()).hexdigest()
    images = {
        "pause:1": (["pause"], {"Entrypoint": ["/sleep", "999999"]}),
        "docker:dind": (["base", "sidecar"], {"Env": [PATH]}),
        "actions-runner:1": (["base", "runner"], {
            "User": "runner", "WorkingDir": "/home/runner",
            "Env": [PATH, "LD_LIBRARY_PATH=/usr/local/conda", "RUNNER_MANUALLY_TRAP_SIG=1"]})}
    manifest = []
    for number, (tag, (layers, config)) in enumerate(images.items()):
        write(WORK / f"{number}.json", json.dumps({
            "architecture": "amd64", "os": "linux", "config": config,
            "rootfs": {"type": "layers", "diff_ids": [digests[layer] for layer in layers]}}))
        manifest.append({"Config": f"{number}.json", "RepoTags": [f"docker.io/library/{tag}"],
                         "Layers": [f"{layer}.tar" for layer in layers]})
    write(WORK / "manifest.json", json.dumps(manifest))
    run("tar", "-C", WORK, "-cf", IMAGES / "others.tar",
        *(path.name for path in Path(WORK).glob("*.*")))


if __name__ == "__main__":
    os.umask(0o022)
    shutil.rmtree(IMAGES, ignore_errors=True)
    WORK.mkdir(parents=True)
    build_product()
    build_others()
    shutil.rmtree(WORK)
