"""Does on the CPU what a dispatch asks for. It knows the built-in test's kernel and ROCr's own."""

import ctypes
import struct

# Of gpu-test/kernel: the shared memory, by which we know it; struct work; and two constants.
SHARED_BYTES, WORK, OP_COMPUTE, CELL_BYTES = 1024, struct.Struct("<2Q4I"), 0, 16


def dispatch(space, packet):
    """Returns whether the kernel has ended."""
    group_size, n_items, descriptor, arguments = struct.unpack_from("<4xH6xI16x2Q", packet)
    if space.words(descriptor, 1)[0] != SHARED_BYTES:
        run_rocrs(space, struct.unpack("<11Q", space.load(arguments, 88)), n_items)
    elif "endless" in space.gpu.faults:
        return False
    else:
        run_ours(space, WORK.unpack(space.load(arguments, WORK.size)), n_items, group_size)
    return True


def run_ours(space, work, n_items, group_size):
    answers_at, buffer_at, operation, _, n_rounds, _ = work
    answers = (ctypes.c_uint32 * n_items)()
    with space.window(buffer_at, CELL_BYTES * n_items * n_rounds * (operation != OP_COMPUTE)) as at:
        space.gpu.kernel.lanes_run(WORK.pack(ctypes.addressof(answers), at, *work[2:]),
                                   n_items // group_size)
    answers[77] ^= "wrong" in space.gpu.faults
    space.store(answers_at, bytes(answers))


def run_rocrs(space, words, n_items):
    """Its fill and its two copies differ in where their arguments hold the number of work items:
    amd_blit_kernel.h."""
    if words[3] >> 32 == n_items:
        space.fill(words[0], words[2] - words[0], words[3] & 0xFFFFFFFF)
    elif words[6] & 0xFFFFFFFF == n_items:
        space.store(words[1], space.load(words[0], words[4] - words[0]))
    else:
        assert words[10] & 0xFFFFFFFF == n_items, "an unknown kernel"
        space.store(words[1], space.load(words[0], words[8] - words[0]))
