"""The packages that `make deb rpm` has built."""

import re
import shutil
import subprocess

from support.rig import BUILD, SOURCE

VERSION = re.search(r'PRODUCT_VERSION "(.*)"', (SOURCE / "common/product.h").read_text())[1]
HOOKS = "/usr/libexec/runner-health"


def run(*command, **options):
    result = subprocess.run([str(word) for word in command], capture_output=True, text=True,
                            **options)
    assert result.returncode == 0, (result.stdout + result.stderr)[-4000:]
    return result.stdout


def built(kind):
    package, = SOURCE.glob(f"runner-health*.{kind}")
    return package


def make_packages(folder, kind="deb"):
    """Leaves the package there as first.KIND, and the same with a later version as later.KIND."""
    shutil.copy(built(kind), folder / f"first.{kind}")
    if kind == "deb":
        run("sh", "-ec", "dpkg-deb -R first.deb later; sed -i 's/^Version: .*/&.1/' "
            "later/DEBIAN/control; dpkg-deb -Znone -b later later.deb", cwd=folder)
        return
    spec = (BUILD / "rpm/runner-health.spec").read_text()
    (folder / "later.spec").write_text(spec.replace("\nRelease: 1\n", "\nRelease: 2\n"))
    run("rpmbuild", "-bb", "--define", f"_topdir {folder}/later", "--define",
        f"_sourcedir {BUILD}/rpm/SOURCES", folder / "later.spec")
    shutil.copy(*folder.glob("later/RPMS/*/*.rpm"), folder / "later.rpm")
