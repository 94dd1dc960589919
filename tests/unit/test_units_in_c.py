import subprocess
from pathlib import Path

import pytest

from support.rig import BUILD, SOURCE


@pytest.mark.parametrize("name", sorted(path.stem for path in Path(__file__).parent.glob("*.c")))
def test_program(name):
    assert subprocess.run([BUILD / "tests" / name], cwd=SOURCE).returncode == 0
