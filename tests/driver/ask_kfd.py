"""Usage: ask_kfd.py DEVICE GPU_ID. Asks KFD what ROCr would, for a GPU whose render node is not
open, and prints the answers. The layouts are those of linux/kfd_ioctl.h."""

import ctypes
import errno
import fcntl
import json
import os
import struct
import sys

kfd, gpu_id = os.open(sys.argv[1], os.O_RDWR), int(sys.argv[2])


def ask(number, layout, *values):
    """Returns the arguments as they come back, or the error's name."""
    arguments = bytearray(struct.pack("<" + layout, *values))
    try:
        fcntl.ioctl(kfd, 3 << 30 | len(arguments) << 16 | ord("K") << 8 | number, arguments)
    except OSError as error:
        return errno.errorcode[error.errno]
    return struct.unpack("<" + layout, arguments)


n_listed = ask(0x14, "QI4x", 0, 0)[1]
apertures = ctypes.create_string_buffer(56 * n_listed)
ask(0x14, "QI4x", ctypes.addressof(apertures), n_listed)
listed = [fields[0] for fields in struct.iter_unpack("<48xI4x", apertures.raw)]
print(json.dumps({
    "GET_PROCESS_APERTURES_NEW": [n_listed, gpu_id in listed],
    "SET_MEMORY_POLICY": ask(0x04, "16x3I4x", gpu_id, 1, 0),
    "SET_SCRATCH_BACKING_VA": ask(0x11, "8xI4x", gpu_id),
    "SET_TRAP_HANDLER": ask(0x13, "16xI4x", gpu_id),
    "ALLOC_MEMORY_OF_GPU": ask(0x16, "2Q16x2I", 1 << 32, 4096, gpu_id, 2),
    "CREATE_QUEUE": ask(0x02, "32x4I40x", 4096, gpu_id, 2, 100),
}))
