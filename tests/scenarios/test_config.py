import json
import re

import signal

import pytest

CLEAN = "[gpu]\ncount = 8\narch = gfx942\n[disk]\nfail_below = 20GiB, 5%\n[daemon]\ndiscover = no\n"


def settings(rig, *arguments):
    rows = json.loads(rig.cli("config", "--json", *arguments, expect=0).stdout)["settings"]
    return {f"{row['section']}.{row['key']}": row for row in rows}


@pytest.mark.parametrize("content", [
    CLEAN.replace("\n", "\r\n").encode(), CLEAN.replace("\n", "\r").encode(),
    CLEAN.encode("utf-8-sig"), CLEAN.encode("utf-16"), CLEAN.rstrip().encode(),
    CLEAN.replace("\n", "\n\t  ").encode(), CLEAN.replace(" = ", "\t=\t").encode(),
    CLEAN.replace("\n", "  # why\n").encode(), CLEAN.replace("\n", " ; why\n").encode(),
    CLEAN.replace("\n", f" # {'long ' * 99}count = 1\n").encode(),
    CLEAN.replace(" = ", " =" + " " * 300).encode(), CLEAN.replace(" = ", "\xa0=\xa0").encode(),
    CLEAN.replace("[gpu]", "[ GPU ]").replace("fail_below", "Fail-Below").encode(),
    b"export RUNNER_HEALTH_GPU_COUNT=8\nRUNNER_HEALTH_GPU_ARCH='gfx942'\n"
    b'RUNNER_HEALTH_DISK_FAIL_BELOW="20GiB, 5%"\nRUNNER_HEALTH_DAEMON_DISCOVER=no\n'])
def test_file_as_people_save_it_gives_the_clean_files_result(rig, content):
    rig.config.write_bytes(content)
    assert {key: row["value"] for key, row in settings(rig).items()
            if row["origin"] != "default"} == {
        "gpu.count": "8", "gpu.arch": "gfx942", "disk.fail_below": "20GiB, 5%",
        "daemon.discover": "no"}


@pytest.mark.parametrize("content, line, words", [
    ("[gpu]\ncuont = 8", 2, 'did you mean "count"'), ("[gpus]", 1, "did you mean [gpu]"),
    ("[gpu]\ninterval = 1s", 2, "belongs under [daemon]"), ("count = 8", 1, "under [gpu]"),
    ("RUNNER_HEALTH_GPU_CNT=8", 1, "RUNNER_HEALTH_GPU_COUNT"),
    ("[checks]\ngpu.memroy = off", 2, '"gpu.memory"'), ("[checks]\ngpu.open = 2", 2, "or off"),
    ("[gpu]\n\ncount 8\nfoo = 1", 3, "key = value"), ("[gpu", 1, "must end with"),
    ("[gpu]\ncount = -1", 2, "whole number"), ("[gpu]\narch = MI300X", 2, "such as gfx942"),
    ("[disk]\nfail_below = 20", 2, "with its unit"), ("[disk]\nfail_below = 1,5%", 2, "size"),
    ("[disk]\ninodes_fail_below = 1,5%", 2, "number"), ("[disk data]", 1, "absolute path"),
    ("[daemon]\ninterval = 0", 2, "from 50 ms"), ('[gpu]\narch = "gfx942', 2, "never closed"),
    ("[runner]", 1, "needs a name"), ("[runner a]\nenrolled = yes", 1, "needs a directory"),
    ("[runner a]\ndirectory = /a\n[runner b]\ndirectory = /a/", 3, "same directory"),
    ("[runner a]\nRUNNER_HEALTH_DAEMON_MODE = observe", 2, "whole node"),
    ("[job]\ndocker_flags = " + "x" * 3000, 2, "at most 2047")])
def test_wrong_config_names_its_line_and_the_cause(rig, content, line, words):
    rig.config.write_text(content)
    error = rig.cli("config", "--check", rig.config, expect=2).stderr
    assert f"{rig.config}:{line}: " in error and words in error


def test_daemon_does_not_start_on_a_wrong_config(rig, node):
    rig.configure("[gpu]\ncuont = 8")
    with pytest.raises(AssertionError, match="cuont"):
        rig.start_daemon()
    assert rig.daemon.returncode == 2
    rig.daemon = None


def test_missing_and_oversized_files_are_refused(rig):
    assert "No such file" in rig.cli("config", "--check", rig.folder / "none", expect=2).stderr
    rig.config.write_text("#\n" * 600000)
    assert "limit of 1 MiB" in rig.cli("config", "--check", expect=2).stderr


def test_every_planned_name_is_accepted(rig):
    names = ("gpu.partition gpu.ras gpu.kernel gpu.link gpu.sensors gpu.tuning rocm.install "
             "workspace.owner docker.leftovers runner.service host.clock host.limits site.dns")
    rig.configure("[checks]\n" + "".join(f"{name} = warn\n" for name in names.split()) +
                  "[gpu]\npartition = SPX\n[webhook]\nurl = https://ci.example.org/hunter2")
    assert "there is no [site dns], so" in rig.cli("config", "--check", expect=0).stderr
    assert "hunter2" not in rig.cli("config", expect=0).stdout


def test_each_setting_says_where_it_came_from(rig):
    runner = rig.add_runner(RUNNER_HEALTH_JOB_WAIT="7s")
    long_path = "/data/" + "x" * 300
    (rig.config.parent / "conf.d").mkdir()
    for name, count in ("2.conf", 2), ("1.conf", 1), ("3.conf.bak", 3):
        (rig.config.parent / "conf.d" / name).write_text(
            f"[gpu]\ncount = {count}\n[disk {long_path}]\nfail_below = {count}G")
    rows = settings(rig)
    assert (rows["gpu.count"]["value"], rows["gpu.count"]["origin"]) == (
        "2", f"{rig.config.parent}/conf.d/2.conf:2")
    assert rows[f"disk {long_path}.fail_below"]["value"] == "2G"
    assert rows["gpu.arch"]["origin"] == "default"
    assert rows["runner a.RUNNER_HEALTH_JOB_WAIT"]["origin"] == f"{runner.directory}/.env"


@pytest.mark.parametrize("arguments", [[], ["--sample"]])
def test_printed_config_is_a_valid_config(rig, arguments):
    rig.add_runner()
    rig.config.write_text(rig.cli("config", *arguments, expect=0).stdout)
    rig.cli("config", "--check", expect=0)


def test_reload_keeps_the_old_settings_when_the_new_are_wrong(rig, node):
    rig.start_daemon()
    rig.configure("[gpu]\ncount = 9")
    rig.daemon.send_signal(signal.SIGHUP)
    rig.until_verdict("unhealthy")

    rig.configure("count = 8\ncuont = 8")
    rig.daemon.send_signal(signal.SIGHUP)
    report = rig.until(lambda report: report["problems"])
    assert "cuont" in report["problems"][0] and report["verdict"] == "unhealthy"


@pytest.mark.parametrize("size, yes", [("9000T", "yes"), ("9000 TB", "TRUE"), ("9000TiB", "1")])
def test_each_spelling_of_a_size_and_of_yes_means_the_same(rig, node, size, yes):
    rig.add_runner(section=f"enrolled = {yes}", RUNNER_HEALTH_DISK_CLEAN_BELOW=size)
    rig.configure(f"[disk /tmp]\nfail_below = {size}")
    report = rig.check()
    assert report.runner("a")["enrolled"]
    assert {f["message"].split("below ")[-1] for f in report.findings("disk.space")} == {"9000 TiB"}


@pytest.mark.parametrize("line", ["export {}=9000T", '{}="9000T"', "{}=9000T # why", " {}=9000T",
                                  "{} = 9000T"])
def test_in_a_runners_env_such_a_line_is_not_ours_to_mend(rig, node, line):
    with open(rig.add_runner().directory / ".env", "a") as file:
        print(line.format("RUNNER_HEALTH_DISK_FAIL_BELOW"), file=file)
    report = rig.check()
    assert report["verdict"] == "healthy" and "the runner " in report.findings(
        "runner.env", "warn")[0]["message"]


LISTS = {"cleanup.keep_images": ("rocm/pytorch:*", "ubuntu"), "gpu.arch": ("gfx90a", "gfx942"),
         "cleanup.prune_images": ("a", "b"), "cleanup.keep_processes": ("sccache", "redis*"),
         "cleanup.keep_paths": ("/a", "/b/*"), "github.labels": ("gpu", "mi300"),
         "github.hardware_labels": ("{arch}", "x-{count}"), "runner.gpus": ("0", "1")}


def list_config(rig, name, typed):
    section, key = name.split(".")
    head = "[runner a]\ndirectory = /a" if section == "runner" else f"[{section}]"
    rig.config.write_text(f"{head}\n{key} = {typed}\n")


@pytest.mark.parametrize("name", LISTS)
def test_list_takes_the_usual_spellings_and_refuses_the_rest(rig, name):
    for spelling in ("{0},{1}", "{0} , {1},", '"{0}", "{1}"', "'{0}' '{1}'", '["{0}", "{1}"]',
                     "[{0}, {1}]", "{0};{1}", "{0}; {1}", '"{0}, {1}"'):
        list_config(rig, name, spelling.format(*LISTS[name]))
        shown = settings(rig)[name.replace("runner", "runner a")]
        assert shown["value"] == ",".join(LISTS[name]), spelling
    for spelling in '"{0}", "{1}', '["{0}", "{1}"', "\u201c{0}\u201d, \u201c{1}\u201d", "{0}|{1}":
        list_config(rig, name, spelling.format(*LISTS[name]))
        assert name.split(".")[1] in rig.cli("config", "--check", expect=2).stderr, spelling


@pytest.mark.parametrize("name", LISTS)
def test_semicolon_after_a_space_loses_no_protection_and_nothing_in_silence(rig, name):
    first, second = LISTS[name]
    list_config(rig, name, f"{first} ; {second}")
    assert f'"; {second}" is taken as' in rig.cli("config", "--check", expect=0).stderr
    shown = settings(rig)[name.replace("runner", "runner a")]["value"]
    assert shown == (f"{first},{second}" if ".keep_" in name else first)
    list_config(rig, name, f"{first} ; for the python builds")
    assert settings(rig)[name.replace("runner", "runner a")]["value"] == first


@pytest.mark.parametrize("name, typed", [
    ("cleanup.keep_paths", "/home/$USER/cache"), ("cleanup.keep_paths", "~/cache"),
    ("cleanup.keep_images", "https://example.org/team/base")])
def test_item_that_could_never_match_is_refused(rig, name, typed):
    list_config(rig, name, typed)
    assert typed in rig.cli("config", "--check", expect=2).stderr


def test_lines_of_a_keep_list_add_up_and_others_say_that_they_do_not(rig):
    rig.config.write_text("[cleanup]\nkeep_images = a\nkeep_images = b\n"
                          "[github]\nlabels = x\nlabels = y\n")
    (rig.config.parent / "conf.d").mkdir()
    (rig.config.parent / "conf.d/more.conf").write_text("[cleanup]\nkeep_images = c\n")
    assert settings(rig)["cleanup.keep_images"]["value"] == "a,b,c"
    assert f"{rig.config}:6: this line replaces {rig.config}:5" in rig.cli(
        "config", "--check", expect=0).stderr


def test_drop_in_that_is_passed_over_is_named_unless_it_is_a_byproduct(rig, node):
    folder = rig.config.parent / "conf.d"
    folder.mkdir()
    mistakes = "observe", "observe.ini", "observe.conf.txt", "observe.CONF", ".observe.conf"
    for name in (*mistakes, "a.conf~", ".a.conf.swp", "#a.conf#", "a.conf.dpkg-old", "..data"):
        (folder / name).write_text("[daemon]\nmode = observe\n")
    for text in rig.cli("config", "--check", expect=0).stderr, "\n".join(
            rig.start_daemon()["notices"]), rig.cli("status").stdout, rig.log.read_text():
        assert sorted(re.findall(r"conf\.d/(\S+) is not read", text)) == sorted(mistakes)
