"""What the release's files hold, and whether each system has what they need."""

import os
import re
import subprocess
import tarfile

import pytest
import yaml

from support.packages import VERSION, built, run
from support.rig import BUILD, SOURCE

# The libraries that Ubuntu 22.04 and 24.04, Debian 12 and 13, and RHEL 9 all have. Each row gives
# the Debian package, the lowest version among the five, and that version's newest symbol version.
# Ubuntu 24.04 and Debian 13 add "t64" to some of the names, and provide the old ones.
LIBRARIES = {
    "libc.so.6": ("libc6", "2.34", "GLIBC_2.34"),
    "libm.so.6": ("libc6", "2.34", "GLIBC_2.34"),
    "libcurl.so.4": ("libcurl4", "7.76.1", None),
    "libdrm.so.2": ("libdrm2", "2.4.110", None),
    "libgmp.so.10": ("libgmp10", "2:6.2.0", None),
    "libhogweed.so.6": ("libhogweed6", "3.7.3", "HOGWEED_6"),
    "libmicrohttpd.so.12": ("libmicrohttpd12", "0.9.72", None),
    "libnettle.so.8": ("libnettle8", "3.7.3", "NETTLE_8"),
    "libnghttp2.so.14": ("libnghttp2-14", "1.43.0", None),
    "libprotobuf-c.so.1": ("libprotobuf-c1", "1.3.3", "LIBPROTOBUF_C_1.3.0"),
    "libsystemd.so.0": ("libsystemd0", "249", "LIBSYSTEMD_249"),
}
PROGRAMS = ("bin/runner-health", "sbin/runner-healthd", "libexec/runner-health/runner-health-hook",
            "libexec/runner-health/runner-health-gpu-test")
on_debian_12 = pytest.mark.skipif(
    int(os.confstr("CS_GNU_LIBC_VERSION").split(".")[1]) > 36,
    reason="a build on a newer glibc than Debian 12's serves only the newer systems")


def is_everywhere(library, version=None):
    def parse(text):
        name, _, number = text.rpartition("_")
        return name, [int(part) for part in re.findall(r"\d+", number)]

    if library not in LIBRARIES or not version:
        return library in LIBRARIES
    (name, needed), (known_name, newest) = parse(version), parse(LIBRARIES[library][2] or "")
    return name == known_name and [] < needed <= newest


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    deb, rpm = (tmp_path_factory.mktemp(kind) for kind in ("deb", "rpm"))
    run("dpkg-deb", "-x", built("deb"), deb)
    run("sh", "-c", f"rpm2archive - <{built('rpm')} | tar -xz", cwd=rpm)
    return {"deb": deb, "rpm": rpm}


@on_debian_12
def test_programs_need_only_libraries_and_symbol_versions_that_every_system_has(unpacked):
    headers = run("objdump", "-p", *(unpacked["deb"] / "usr" / name for name in PROGRAMS))
    needs = {(library, None) for library in re.findall(r"NEEDED +(\S+)", headers)}
    for library, rows in re.findall(r"required from (\S+):\n((?: +0x.*\n)+)", headers):
        needs |= {(library, row.split()[-1]) for row in rows.splitlines()}
    assert ("libc.so.6", "GLIBC_2.2.5") in needs
    assert [need for need in needs if not is_everywhere(*need)] == []


@on_debian_12
def test_every_system_has_the_versions_that_the_package_asks_for():
    """dpkg works them out from each function that we call, so this also speaks for RHEL."""
    lowest = {package: version for package, version, _ in LIBRARIES.values()}
    assert run("dpkg-deb", "-f", built("deb"), "Pre-Depends").strip() == ""
    for dependency in run("dpkg-deb", "-f", built("deb"), "Depends").strip().split(", "):
        package, version = re.fullmatch(r"(\S+)(?: \(>= (\S+)\))?", dependency).groups("0")
        run("dpkg", "--compare-versions", lowest[package], "ge", version)


@on_debian_12
def test_rhel_meets_the_dependencies():
    requires = set(run("rpm", "-qp", "--qf", "[%{REQUIRENAME}\n]", built("rpm")).split())
    libraries = {name for name in requires if ".so." in name}
    assert "libcurl.so.4()(64bit)" in libraries
    assert [name for name in libraries if not is_everywhere(*re.split("[()]", name)[:2])] == []
    assert requires - libraries == {
        "/bin/bash", "/bin/sh", "coreutils", "systemd", "config(runner-health)", "rtld(GNU_HASH)",
        "rpmlib(CompressedFileNames)", "rpmlib(FileDigests)", "rpmlib(PayloadFilesHavePrefix)",
        "rpmlib(PayloadIsXz)"}


def test_both_packages_have_the_same_programs_and_the_notices_of_what_is_linked_in(unpacked):
    for name in PROGRAMS:
        run("cmp", *(root / "usr" / name for root in unpacked.values()))
    for folder in (unpacked["deb"] / "usr/share/doc/runner-health/licenses",
                   unpacked["rpm"] / "usr/share/licenses/runner-health"):
        for name, author in (("libinih", "Ben Hoyt"), ("libjansson", "Petri Lehtinen"),
                             ("libc6", "Free Software Foundation")):
            assert author in (folder / name).read_text()


def test_rpmlint_has_nothing_to_say():
    said = run("rpmlint", "--strict", "--config", SOURCE / "packaging/rpm/rpmlint.toml",
               built("rpm"))
    assert " 0 errors, 0 warnings" in said, said


def test_every_file_that_repeats_the_version_agrees_with_product_h():
    stated = []
    with tarfile.open(BUILD / f"runner-health-{VERSION}.tar.gz") as archive:
        for member in archive:
            if not member.isfile() or member.name.endswith("CHANGELOG.md"):
                continue
            text = archive.extractfile(member).read().decode(errors="replace")
            pattern = r"runner-health(?:-[a-z]+)?[:_-](\d+\.\d+\.\d+)"
            if member.name.endswith("Chart.yaml"):
                pattern = r"(?m)^(?:version|appVersion): \"?([^\"\n]+)"
            stated += [(member.name, version) for version in re.findall(pattern, text)]
    assert stated and [each for each in stated if each[1] != VERSION] == []
    assert run("dpkg-deb", "-f", built("deb"), "Version").strip() == VERSION
    assert run("rpm", "-qp", "--qf", "%{VERSION}", built("rpm")) == VERSION


def make(*arguments):
    return subprocess.run(["make", "-s", "-C", SOURCE, *arguments], capture_output=True, text=True,
                          env={name: os.environ[name] for name in ("PATH", "TEST_CACHE")})


def test_package_is_built_again_once_a_library_in_it_has_been_updated(tmp_path):
    def is_current():
        return subprocess.run([SOURCE / "packaging/is-current", archive, tmp_path]).returncode == 0

    archive = BUILD / "deb/built.tar.gz"
    run("cp", archive, built("deb"), tmp_path)
    assert is_current()
    run("sh", "-ec", f"dpkg-deb -R {built('deb').name} old; "
        "sed -i '/^Built-Using/s/jansson (= /&0./' old/DEBIAN/control; "
        f"dpkg-deb -Znone -b old {built('deb').name}", cwd=tmp_path)
    assert not is_current()


def test_only_this_versions_tag_is_published():
    assert make("check-tag", f"TAG=v{VERSION}").returncode == 0
    refusal = make("check-tag", f"TAG=v{VERSION}1")
    assert refusal.returncode != 0 and f"common/product.h says {VERSION}." in refusal.stderr


@pytest.mark.kubernetes
def test_release_gathers_every_file_with_its_checksum(tmp_path):
    """The image is slow to build, and tests/cluster runs the one from `make image`."""
    image = tmp_path / f"runner-health-{VERSION}-image.tar"
    image.write_text("an image")
    result = make("-o", "deb", "-o", "rpm", "-o", "image", "dist", "release", f"BUILD={tmp_path}")
    assert result.returncode == 0, result.stderr
    charts = [yaml.safe_load(path.read_text())["name"]
              for path in SOURCE.glob("packaging/*/Chart.yaml")]
    checked = run("sha256sum", "--check", "SHA256SUMS", cwd=tmp_path / "release")
    assert set(checked.replace(": OK", "").split()) == {
        built("deb").name, built("rpm").name, image.name, f"runner-health-{VERSION}.tar.gz",
        *(f"{name}-{VERSION}.tgz" for name in charts)}
