"""Pruning images, against a stand-in for the engine."""

import json
import shutil

import time

import pytest

from sim.node import MIB
from support.waiting import wait_until

pytestmark = pytest.mark.root
IN_VAIN = "pruning cannot free enough"


@pytest.fixture
def engine(rig, node):
    return rig.add_engine()


@pytest.fixture
def pair(rig, engine):
    runners = [rig.add_runner(name, DOCKER_HOST=engine.host, ROCR_VISIBLE_DEVICES=devices).start()
               for name, devices in (("a", "0,1"), ("b", "2,3"))]
    rig.start_daemon()
    return runners


@pytest.fixture
def store(rig, engine):
    """Eight images of 10 MiB on 100 MiB, the first built first."""
    path = rig.folder / "store"
    rig.mount_tmpfs(path, "size=100m")
    engine.info = {"DockerRootDir": str(path)}
    for number in range(8):
        engine.add_image(f"image{number}:latest", 10 * MIB, built=number)
    rig.configure(f"[disk {path}]\nclean_below = 15MiB\nclean_to = 35MiB\nfail_below = 2MiB")
    return path


def until_booked(rig, count):
    def book():
        state = json.loads((rig.state_dir / "state.json").read_text())
        return [page for page in state["image_uses"].values() if len(page) == count]
    return wait_until(lambda: (rig.state_dir / "state.json").exists() and book())[0]


def until_pruned(rig, engine):
    rig.until_records("--type", "cleanup")
    return [name.removesuffix(":latest") for name in engine.removed]


def test_least_recently_used_go_first_and_only_to_the_target(rig, engine, store, pair):
    rig.configure("[cleanup]\nkeep_images = image1, other/*")
    rig.reload()
    first_seen = max(until_booked(rig, 8).values())
    engine.add_container("stopped", image=list(engine.images)[2])
    engine.note("container", "create", "docker.io/library/image0")
    wait_until(lambda: until_booked(rig, 8)[list(engine.images)[0]] > first_seen)
    rig.stop_daemon()
    engine.events.clear()
    (store / "other").write_bytes(bytes(10 * MIB))
    rig.start_daemon()
    assert until_pruned(rig, engine) == ["image3", "image4", "image5"]
    assert not any("prune" in path or "force" in path for path in engine.requests)


def test_image_that_a_live_job_has_just_pulled_is_spared(rig, engine, store, pair):
    rig.configure(f"[disk {store}]\nclean_to = 100%")
    rig.reload()
    until_booked(rig, 8)
    pair[1].begin_job().admit()
    engine.add_image("pulled:latest", MIB, built=0)
    until_booked(rig, 9)
    engine.note("image", "pull", "image1:latest")
    engine.before_removal = lambda _: engine.note("image", "pull", "image6:latest")
    engine.add_image("big:latest", 9 * MIB, built=0)
    assert until_pruned(rig, engine) == [f"image{n}" for n in (0, 2, 3, 4, 5, 7)]


def test_nothing_is_pruned_in_vain(rig, engine, store, pair):
    until_booked(rig, 8)
    rig.leave_listeners_running()
    rig.configure(f"[disk {store}]\nclean_below = 99%\nfail_below = 95%")
    rig.reload()
    wait_until(lambda: IN_VAIN in rig.log.read_text())
    assert pair[0].begin_job().started().status == 1 and engine.removed == []


def fill(store, free):
    """Leaves that many MiB."""
    (store / "other").unlink(missing_ok=True)
    (store / "other").write_bytes(bytes(shutil.disk_usage(store).free - free * MIB))


@pytest.mark.parametrize("size, last_used, goes", [
    (20, "2020-01-01T00:00:00Z", True), (1, "2020-01-01T00:00:00Z", False),
    (20, "2200-01-01T00:00:00Z", False)])
def test_build_cache_is_not_pruned_in_vain(rig, engine, store, size, last_used, goes):
    rig.configure("[cleanup]\nkeep_images = image*")
    engine.build_cache = [{"Size": size * MIB, "InUse": False, "LastUsedAt": last_used}]
    fill(store, 5)
    rig.add_runner(DOCKER_HOST=engine.host).start()
    rig.start_daemon()
    wait_until(lambda: IN_VAIN in rig.log.read_text())
    assert any("/build/prune" in request for request in engine.requests) == goes


def test_what_cannot_be_pulled_again_goes_only_if_untagged_or_named(rig, engine, store):
    rig.configure(f"[cleanup]\nprune_images = image4\n[disk {store}]\nclean_to = 100%")
    local, retagged, untagged, _, named, *_ = engine.images.values()
    for image in local, untagged, named:
        image["RepoDigests"] = []
    retagged["RepoTags"].append("mine:tested")
    untagged["RepoTags"] = ["<none>:<none>"]
    fill(store, 1)
    rig.add_runner(DOCKER_HOST=engine.host).start()
    rig.start_daemon()
    assert until_pruned(rig, engine) == ["<none>:<none>", "image3", "image4", "image5", "image6"]


def build(engine, name, size=MIB):
    key = engine.add_image(name, size, built=int(time.time()), pulled=False)
    engine.note("image", "tag", key)
    return key


def pull_and_tag(engine, name, keeps_mirrors_name=True):
    key = engine.add_image(f"mirror/{name}", MIB)
    engine.note("image", "pull", f"mirror/{name}")
    engine.images[key]["RepoTags"].insert(0, name)
    engine.note("image", "tag", key)
    if not keeps_mirrors_name:
        engine.images[key].update(RepoTags=[name], RepoDigests=[])
    return key


def test_what_cannot_be_pulled_goes_below_fail_below_if_one_job_made_it_and_ran_it(
        rig, engine, store, pair):
    rig.configure(f"[cleanup]\nkeep_images = image*\n[disk {store}]\nfail_below = 4MiB")
    rig.reload()
    until_booked(rig, 8)
    build(engine, "before:1")
    until_booked(rig, 9)
    job, other = (runner.begin_job().admit() for runner in pair)
    engine.note("image", "import", build(engine, "imported:1"))
    engine.note_run("rebuilt:1", job.labels)
    time.sleep(1)  # An image's date is cut to the second.
    for name in "operators:1", "rebuilt:1", "ci:abc", "adopted:1":
        adopted = build(engine, name)
    pull_and_tag(engine, "nightly:1")
    pull_and_tag(engine, "nightly:2", keeps_mirrors_name=False)
    engine.note_run("operators:1", {})
    for name in "before:1", "imported:1", "ci:abc", "adopted:1", "nightly:1", "nightly:2":
        engine.note_run(name, job.labels)
    job.finish()
    other.finish()
    rig.until_records("--type", "job", count=2)
    until_booked(rig, 16)
    engine.images[adopted]["RepoTags"].append("operators:2")
    engine.note("image", "tag", adopted)
    engine.note("container", "create", "image0")
    wait_until(lambda: IN_VAIN in rig.log.read_text())
    rig.restart_daemon()
    assert engine.removed == []
    fill(store, 1)
    assert sorted(until_pruned(rig, engine)) == ["ci:abc", "nightly:1", "nightly:2"]


@pytest.mark.parametrize("job_tags_too", [False, True])
def test_image_that_the_operator_has_tagged_stays_though_a_job_pulls_it_again(
        rig, engine, store, pair, job_tags_too):
    def tag(name):
        engine.images[key]["RepoTags"].insert(0, name)
        engine.note("image", "tag", key)

    rig.configure(f"[cleanup]\nkeep_images = image*\n[disk {store}]\nclean_below = 3MiB")
    rig.reload()
    key = engine.add_image("rocm/pytorch:1", 11 * MIB)
    until_booked(rig, 9)
    tag("golden:1")
    build(engine, "image9:1")
    until_booked(rig, 10)
    job = pair[0].begin_job().admit()
    engine.note("image", "pull", "rocm/pytorch:1")
    if job_tags_too:
        tag("nightly:1")
    engine.note_run("rocm/pytorch:1", job.labels)
    job.finish()
    rig.until_records("--type", "job", count=1)
    engine.note("container", "create", "image0")
    fill(store, 1)
    wait_until(lambda: "since it cannot be pulled again" in rig.cli("status").stdout)
    assert engine.removed == []


@pytest.mark.parametrize("setting, words", [
    ("keep_images = image*", "image local:1 (15 MiB), since it cannot be pulled again; "
                             "[cleanup] prune_images would let it go."),
    ("keep_images = image*", "(10 MiB), since [cleanup] keep_images names it."),
    ("images = no", "[cleanup] images is no")])
def test_status_says_what_is_spared_on_a_full_disk_and_which_setting_would_free_it(
        rig, engine, store, setting, words):
    rig.configure(f"[cleanup]\n{setting}")
    engine.add_image("local:1", 15 * MIB, pulled=False)
    fill(store, 1)
    rig.add_runner(DOCKER_HOST=engine.host).start()
    rig.start_daemon()
    wait_until(lambda: words in rig.cli("status").stdout, explain=lambda: rig.cli("status").stdout)


@pytest.mark.parametrize("api, pruned", [("1.45", ["image1"]), ("1.53", ["image1", "image2"])])
def test_digest_proves_nothing_in_the_containerd_store(rig, engine, store, api, pruned):
    """A pull does, as an event or, in a newer engine, as the image's identity."""
    engine.api = api
    engine.info["DriverStatus"] = [["driver-type", "io.containerd.snapshotter.v1"]]
    engine.info["SecurityOptions"] = ["name=rootless"]  # Its containerd is below its data-root.

    rig.configure(f"[disk {store}]\nclean_to = 100%")
    list(engine.images.values())[2]["Identity"] = {"Pull": [
        {"Repository": "docker.io/library/image2"}]}
    engine.note("image", "pull", "image1:latest")
    engine.note("container", "create", "image7")
    fill(store, 10)
    rig.add_runner(DOCKER_HOST=engine.host).start()
    rig.start_daemon()
    assert sorted(until_pruned(rig, engine)) == pruned


def test_slow_listing_does_not_switch_pruning_off(rig, engine, store):
    rig.configure("[docker]\ntimeout = 500ms")
    plain = engine.answer

    def answer_slowly(method, path, query):
        time.sleep(1.5 * (path == "/images/json"))
        return plain(method, path, query)
    engine.answer = answer_slowly
    fill(store, 10)
    rig.add_runner(DOCKER_HOST=engine.host).start()
    rig.start_daemon()
    assert until_pruned(rig, engine) == ["image0", "image1", "image2"]


def test_job_waits_for_the_pruning_that_makes_room_for_it(rig, engine, store):
    rig.configure("[daemon]\ninterval = 1h")
    runner = rig.add_runner(DOCKER_HOST=engine.host).start()
    rig.start_daemon()
    until_booked(rig, 8)
    time.sleep(0.02)  # A job's start is known only to a clock tick.
    (store / "other").write_bytes(bytes(19 * MIB))
    assert runner.begin_job().started().status == 0 and len(engine.removed) == 4


@pytest.mark.parametrize("setting", ["[daemon]\nmode = observe", "[cleanup]\nimages = no"])
def test_nothing_is_pruned_where_we_may_not_act(rig, engine, store, setting):
    rig.configure(setting)
    (store / "other").write_bytes(bytes(10 * MIB))
    runner = rig.add_runner(DOCKER_HOST=engine.host).start()
    rig.start_daemon()
    if "observe" in setting:
        assert rig.until_records()[0]["leftovers"][0]["action"] == "would_clean"
    runner.begin_job().admit().finish()
    assert engine.removed == []


def test_job_cannot_ask_for_pruning_through_env(rig, engine, store):
    rig.config.write_text(rig.config.read_text().split(f"[disk {store}]")[0])
    runner = rig.add_runner(DOCKER_HOST=engine.host, RUNNER_HEALTH_DISK_CLEAN_BELOW="100%")
    rig.start_daemon()
    until_booked(rig, 8)
    runner.start().begin_job().admit().finish()
    assert rig.status().finding("disk.space", "warn", str(store)) and engine.removed == []
