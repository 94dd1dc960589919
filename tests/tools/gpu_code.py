"""Checks that the GPU code that we ship is what its source gives, and is what has been run on an
emulator; and that gpu-test/hsa.h agrees with AMD's headers.

Run it with the folder of the code as rebuilt, and that of the headers."""

import hashlib
import re
import subprocess
import sys
import tempfile
from pathlib import Path

# gfx908's has only been compiled. docs/testing.md says what a change calls for.
PINNED = {"gfx908": "dc46eefb5e9194bf", "gfx90a": "9bb1a841bae17ba3",
          "gfx942": "d8171be1cd8d4a13", "gfx950": "752a1aa49dbe20aa"}


def digest(path):
    """Of the machine code and its descriptor. The rest differs between builds of clang."""
    with tempfile.NamedTemporaryFile() as sections:
        subprocess.run(["objcopy", "-I", "elf64-little", "-O", "binary", "-j", ".text", "-j",
                        ".rodata", path, sections.name], check=True)
        return hashlib.sha256(Path(sections.name).read_bytes()).hexdigest()[:16]


def check_code(rebuilt):
    for arch, pinned in PINNED.items():
        for folder in Path("gpu-test/code"), rebuilt:
            if (found := digest(folder / f"{arch}.hsaco")) != pinned:
                yield f"{folder}/{arch}.hsaco has the hash {found}, and not {pinned}"


def check_constants(headers):
    constants = re.findall(r"^    (HSA_\w+) = (\w+),", Path("gpu-test/hsa.h").read_text(), re.M)
    source = "#include <hsa/hsa_ext_amd.h>\n" + "".join(
        f'_Static_assert({name} == {value}, "{name}");\n' for name, value in constants)
    if not constants or subprocess.run(["cc", "-fsyntax-only", "-isystem", headers, "-xc", "-"],
                                       input=source, text=True).returncode:
        yield "gpu-test/hsa.h disagrees with ROCr's headers"


if __name__ == "__main__":
    sys.exit("\n".join([*check_code(Path(sys.argv[1])), *check_constants(sys.argv[2])]) or 0)
