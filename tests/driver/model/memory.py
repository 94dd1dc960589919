"""Memory as a GPU addresses it. The entries' bits are those of amdgpu_vm.h."""

import contextlib
import ctypes
import mmap
import os
import struct

from driver.model.tables import GC

PAGE = 4096
# Where the kernel's own queues see the hive's VRAM.
FRAME_BUFFER = 0x8000 << 24
VALID, SYSTEM, DIRECTORY_IS_PAGE, TRANSLATE_FURTHER = 1, 2, 1 << 54, 1 << 56
ADDRESS = 0xFFFFFFFFF000
MAP_FIXED = 0x10

libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p
libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]


class PageFault(Exception):
    pass


def wide(words, at=0):
    return words[at] | words[at + 1] << 32


class Vram(mmap.mmap):
    """That of each GPU in turn, as XGMI numbers it. All the GPUs' processes map the same file."""

    def __new__(cls, file):
        vram = super().__new__(cls, file, os.fstat(file).st_size)
        vram.file = file
        return vram


class Space:
    """A subclass has locate(), which gives the memory, the offset in it, and how far that holds."""

    def __init__(self, gpu):
        self.gpu, self.vram = gpu, gpu.vram

    def read_entry(self, table, index):
        return struct.unpack_from("<Q", self.vram, (table & ADDRESS) + 8 * index)[0]

    def follow(self, entry, address, page_size):
        within = address % page_size
        target = (entry & ADDRESS) + within
        memory = self.gpu.system_memory(target) if entry & SYSTEM else (self.vram, target)
        return *memory, page_size - within

    def pieces(self, address, size):
        while size:
            memory, offset, room = self.locate(address)
            step = min(size, room)
            yield memory, offset, step
            address, size = address + step, size - step

    def load(self, address, size):
        return b"".join(memory[at:at + n] for memory, at, n in self.pieces(address, size))

    def store(self, address, data):
        data = memoryview(data)
        for memory, at, n in self.pieces(address, len(data)):
            memory[at:at + n], data = data[:n], data[n:]

    def fill(self, address, size, word):
        for memory, at, n in self.pieces(address, size):
            if memory is self.vram and word == 0 and at % PAGE == n % PAGE == 0:
                memory.madvise(mmap.MADV_REMOVE, at, n)  # A wipe then costs this machine nothing.
            else:
                memory[at:at + n] = (struct.pack("<I", word) * (n // 4 + 1))[:n]

    def words(self, address, count):
        return struct.unpack(f"<{count}I", self.load(address, 4 * count))

    def put(self, address, *words):
        self.store(address, struct.pack(f"<{len(words)}I", *words))

    def get_wide(self, address):
        return wide(self.words(address, 2))

    def put_wide(self, address, value):
        self.store(address, struct.pack("<Q", value % 2**64))


class KernelSpace(Space):
    """VRAM, and the GART's one table."""

    def locate(self, address):
        if 0 <= (offset := address - FRAME_BUFFER) < len(self.vram):
            return self.vram, offset, len(self.vram) - offset
        table, first = self.gpu.pair(GC[0] + 0x8CB), self.gpu.pair(GC[0] + 0x8EB)
        return self.follow(self.read_entry(table, address // PAGE - first), address, PAGE)


class ProcessSpace(Space):
    """Four levels of tables, of which the third may map 2 MiB: gmc_v9_0_get_vm_pde()."""

    def __init__(self, gpu, root):
        super().__init__(gpu)
        self.root = root

    def locate(self, address):
        entry = self.root
        for shift in 39, 30, 21, 12:
            entry = self.read_entry(entry, address >> shift & 511)
            if not entry & VALID:
                raise PageFault(address)
            if shift == 12 or entry & DIRECTORY_IS_PAGE or (
                    shift == 21 and not entry & TRANSLATE_FURTHER):
                return self.follow(entry, address, 1 << shift)

    @contextlib.contextmanager
    def window(self, address, size):
        """Gives an address of our own, at which those whole pages of VRAM lie in a row."""
        with mmap.mmap(-1, size or PAGE) as room:
            start = at = ctypes.addressof(ctypes.c_char.from_buffer(room))
            for memory, offset, n in self.pieces(address, size):
                assert memory is self.vram
                assert libc.mmap(at, n, mmap.PROT_READ | mmap.PROT_WRITE,
                                 mmap.MAP_SHARED | MAP_FIXED, memory.file, offset) == at
                at += n
            yield start
