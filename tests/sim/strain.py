"""The dials of strain.c, for the daemon and its children."""

import ctypes
import mmap

ALWAYS = 1_000_000  # As a chance.


class Dials(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int64) for name in (
        "fork allocation write open clock_sec firmware_usec fork_usec birth_usec "
        "dice failures firmware_reads device_opens").split()]


def attach(rig):
    """Holds for each daemon that the rig starts from now on."""
    path = rig.folder / "dials"
    path.write_bytes(bytes(ctypes.sizeof(Dials)))
    rig.daemon_variables = {"SIM_STRAIN": str(path),
                            "LD_PRELOAD": f"{rig.bin}/strain.so {rig.bin}/shim.so"}
    with open(path, "r+b") as file:
        return Dials.from_buffer(mmap.mmap(file.fileno(), 0))
