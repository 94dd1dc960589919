import fcntl
import os
import shutil
import struct
import subprocess

import pytest

pytestmark = pytest.mark.root
UID = 4200
EXT4_IOC_SHUTDOWN, NO_LOG_FLUSH = 0x8004587D, 2


@pytest.fixture
def work(rig, node):
    rig.add_runner("b")
    return rig.add_runner("a").directory / "_work"


@pytest.mark.parametrize("limits, status", [
    ("fail_below = 5MiB", "fail"), ("fail_below = 50%", "fail"), ("fail_below = 5MiB, 50%", "fail"),
    ("fail_below = 1MiB, 50%", "ok"), ("fail_below = 5MiB, 10%", "ok"),
    ("clean_below = 5MiB\nfail_below = 1MiB", "warn")])
def test_both_limits_must_be_crossed(rig, work, limits, status):
    rig.mount_tmpfs(work, "size=10m")
    (work / "image").write_bytes(bytes(8 << 20))
    rig.configure(f"[disk {work}]\n{limits}")
    finding = rig.check().finding("disk.space", subject=str(work))
    assert finding["status"] == status and "MiB free of 10 MiB (20%)" in finding["message"]


def test_full_workspace_counts_against_its_runner_alone(rig, work):
    rig.mount_tmpfs(work, "size=1m")
    (work / "image").write_bytes(bytes(1 << 20))
    report = rig.check()
    assert "No space left" in report.finding("disk.writable", "fail", str(work))["message"]
    assert report.verdicts() == {"a": "unhealthy", "b": "healthy"}
    assert report.finding("disk.space", subject="/tmp")["runners"] == ["b", "a"]


def test_out_of_inodes_with_bytes_to_spare(rig, node):
    rig.mount_tmpfs(rig.sysroot / "dev/shm", "nr_inodes=16")
    for number in range(15):
        (rig.sysroot / f"dev/shm/{number}").touch()
    rig.configure("[disk]\ninodes_fail_below = 10, 50%")
    report = rig.check()
    assert "0 of 16 inodes" in report.finding("disk.inodes", "fail", "/dev/shm")["message"]
    assert report.finding("disk.space", subject="/dev/shm")["status"] == "ok"


def test_filesystem_that_counts_no_inodes_is_skipped(rig, work):
    rig.mount_tmpfs(work, "nr_inodes=0")
    rig.configure("[disk]\ninodes_fail_below = 10")
    assert rig.check().finding("disk.inodes", subject=str(work))["status"] == "skip"


def test_disk_is_seen_through_the_runners_own_mounts(rig, node):
    runner = rig.add_runner()
    work = runner.directory / "_work"
    runner.start(prefix=["unshare", "-m", "sh", "-c", f'mount -rt tmpfs t {work}; exec "$0" "$@"'])
    assert "Read-only" in rig.check().finding("disk.writable", "fail", str(work))["message"]


def test_workspace_is_written_as_the_runners_user_and_left_as_it_was(rig, node):
    work = rig.add_runner(uid=UID).directory / "_work"
    before = sorted(work.iterdir()), work.stat().st_mtime_ns
    assert rig.check().finding("disk.writable", subject=str(work))["status"] == "ok"
    assert (sorted(work.iterdir()), work.stat().st_mtime_ns) == before
    subprocess.run(["chown", "0", work], check=True)
    assert "Permission denied" in rig.check().finding("disk.writable", "fail")["message"]


def test_workspace_that_no_job_has_made_yet_is_fine_but_a_missing_listed_path_is_not(rig, work):
    shutil.rmtree(work)
    assert rig.check()["verdict"] == "healthy"
    rig.configure(f"[disk {rig.folder}/data]")
    assert rig.check().finding("disk.space", "unknown")["subject"] == f"{rig.folder}/data"


def test_dockers_own_root_is_measured(rig, node):
    engine = rig.add_engine()
    engine.info = {"DockerRootDir": str(rig.folder / "images")}
    rig.mount_tmpfs(rig.folder / "images", "size=1m")
    rig.add_runner(DOCKER_HOST=engine.host, RUNNER_HEALTH_DISK_FAIL_BELOW="2MiB")
    assert rig.check().finding("disk.space", "fail")["subject"] == str(rig.folder / "images")


def test_workspace_on_a_disk_that_did_not_mount(rig, work):
    shutil.rmtree(work)
    work.symlink_to("/nonexistent/nvme")
    assert "leads nowhere" in rig.check().finding("disk.space", "fail", str(work))["message"]


def test_read_only_is_no_fault_where_the_runner_does_not_write(rig, node):
    engine, images, models = rig.add_engine(), rig.folder / "images", rig.folder / "models"
    engine.info = {"DockerRootDir": str(images)}
    rig.mount_tmpfs(images, "size=1m")
    rig.mount_tmpfs(models, "ro")
    rig.configure(f"[disk {models}]\nwritable = no")
    script = f'mount -o remount,bind,ro {images}; exec "$0" "$@"'
    rig.add_runner(DOCKER_HOST=engine.host).start(prefix=["unshare", "-m", "sh", "-c", script])
    assert rig.check().troubles() == []
    subprocess.run(["mount", "-o", "remount,ro", images], check=True)
    assert rig.check().finding("disk.writable", "fail")["subject"] == str(images)


def mount_ext4(rig, path):
    image = rig.folder / "disk.img"
    path.mkdir(exist_ok=True)
    subprocess.run(["mkfs.ext4", "-q", image, "16M"], check=True)
    subprocess.run(["mount", "-o", "loop,errors=remount-ro", image, path], check=True)
    rig.cleanups.callback(subprocess.run, ["umount", "-l", path], check=True)


def shut_down(path):
    folder = os.open(path, os.O_RDONLY)
    fcntl.ioctl(folder, EXT4_IOC_SHUTDOWN, struct.pack("I", NO_LOG_FLUSH))
    os.close(folder)


def abort(path):
    subprocess.run(["mount", "-o", "remount,abort", path], check=True)


@pytest.mark.parametrize("role, fail", [
    ("workspace", shut_down), ("docker", shut_down), ("docker", abort), ("listed", shut_down),
    ("only read", shut_down)])
def test_filesystem_that_has_given_up_fails_though_it_is_flagged_rw(rig, node, role, fail):
    engine = rig.add_engine()
    runner = rig.add_runner(uid=UID, DOCKER_HOST=engine.host)
    os.chmod(engine.host.replace("unix://", ""), 0o666)
    path = runner.directory / "_work" if role == "workspace" else rig.folder / "data"
    mount_ext4(rig, path)
    if role == "workspace":
        os.chown(path, UID, UID)
    elif role == "docker":
        path.chmod(0o710)
        engine.info = {"DockerRootDir": str(path)}
    else:
        rig.configure(f"[disk {path}]\nwritable = {'yes' if role == 'listed' else 'no'}")
    assert rig.check().finding("disk.writable", subject=str(path))["status"] in ("ok", "skip")

    fail(path)
    assert not os.statvfs(path).f_flag & os.ST_RDONLY or fail is abort
    finding = rig.check().finding("disk.writable", "fail", str(path))
    assert "dmesg" in finding["advice"] and "user" not in finding["advice"]


@pytest.mark.parametrize("way_out", ["mount", "clear"])
def test_listed_disk_fails_while_it_is_no_longer_mounted(rig, work, way_out):
    data, plain = rig.folder / "data", rig.folder / "plain"
    mount = ["mount", "-t", "tmpfs", "test", data]
    data.mkdir()
    plain.mkdir()
    subprocess.run(mount, check=True)
    rig.cleanups.callback(subprocess.run, ["umount", "-l", data], stderr=subprocess.DEVNULL)
    rig.configure(f"[disk {data}]\n[disk {plain}]")
    rig.start_daemon()
    rig.until_finding("disk.writable", "ok", str(data))
    rig.stop_daemon()
    subprocess.run(["umount", data], check=True)
    rig.start_daemon()
    assert "was a mount point" in rig.until_finding("disk.writable", "fail", str(data))["message"]
    assert {finding["subject"] for finding in rig.status().findings(status="fail")} == {str(data)}
    if way_out == "mount":
        subprocess.run(mount, check=True)
    else:
        rig.cli("clear", "disk.writable", expect=0)
    rig.until(lambda report: len(report.findings("disk.writable", "ok", str(data))) == 1)
    rig.until_verdict("healthy")
