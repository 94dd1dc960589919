"""One GPU on the bus: its registers and doorbells. Offsets are in words, from include/asic_reg."""

from collections import defaultdict

from driver.model import firmware, interrupts, rings, tables
from driver.model.memory import FRAME_BUFFER, KernelSpace, Vram
from driver.model.scheduler import Scheduler
from driver.model.tables import GC, MMHUB, MP, NBIO, SDMA, SMUIO
from driver.model.vfio_user import Function, Region

MEMORY, DOORBELLS, REGISTERS, CONFIG = 0, 2, 5, 7
# Windows on VRAM, and on the registers beyond the BAR.
VRAM_INDEX, VRAM_DATA, VRAM_INDEX_HIGH, INDEX, DATA, INDEX_HIGH = 0, 1, 6, 0xE, 0xF, 0x11
BIF_INTERRUPT, PARTITION = NBIO + 0xFE, NBIO + 0x163
FATAL_ERROR, CLEAR_FATAL_ERROR = 1 << 2, 1 << 18
SMU_MESSAGE, SMU_ARGUMENT, SMU_REPLY = MP + 0x282, MP + 0x292, MP + 0x29A
PSP_READY, PSP_CONTROL, PSP_TAIL, PSP_RING = MP + 0x61, MP + 0x80, MP + 0x83, MP + 0x85
# From a block's base.
HQD_ACTIVE, CLOCK, CAPTURE_CLOCK, SDMA_CONTROL = 0x1247, 0xCC24, 0xCC26, 0x80
# Command, power state, and PCIe's three controls.
WRITABLE_CONFIG = 0x4, 0x54, 0x6C, 0x74, 0x8C


def fixed_registers(index, count, size):
    """Those that always read the same."""
    fixed = {
        NBIO + 0xC3: size >> 20, NBIO + 0x107: 0xFFFFFFFF,  # the size; HDP has been flushed
        NBIO + 0x16: 1 << 24,  # not the first silicon, which the driver refuses
        NBIO + 0x161: 0x1B, NBIO + 0x162: 0x9, NBIO + 0x164: 0x10,  # partition modes; NPS1
        PSP_READY: 1 << 31, MP + 0x63: 1 << 31, PSP_CONTROL: 1 << 31, MP + 0x7A: 0x360100,
        MP + 0x91: 1, MP + 0xBF: 1 << 24 | 0x8F,  # the PSP runs; poison mode; RAS blocks
        0x3B10028 >> 2: 1, 7: 0x200,  # the SMU runs; the BIOS has run
        0x1A340288 >> 2: 6 << 4, 0x1A340290 >> 2: 4 << 5,  # PCIe's width and speed
        SMUIO + 0x23: 1 << 2 | index << 8}  # the package, and its socket
    for base in GC:  # the place in the hive; the address layout; no queue or shader is busy
        fixed |= {base + 0x957: index | (count - 1) << 4, base + 0x958: size >> 24,
                  base + 0x63E: 0x2A114042, base + HQD_ACTIVE: 0, base + 0xCC05: 0}
    for base in SDMA:
        fixed[base + 0x25] = 1  # idle
    for hub in [base + 0x871 for base in GC] + [base + 0xBB1 for base in MMHUB]:
        fixed |= {hub + 0xEB: FRAME_BUFFER >> 24, hub + 0xEC: FRAME_BUFFER + count * size - 1 >> 24}
        for engine in range(18):  # each TLB's semaphore is free, and its flush is done
            fixed |= {hub + engine: 1, hub + 36 + engine: 0xFFFF}
    return fixed


class Gpu(Function):
    def __init__(self, index, count, vram_file, kernel):
        super().__init__()
        self.index, self.kernel, self.vram = index, kernel, Vram(vram_file)
        self.size = len(self.vram) // count
        self.start = index * self.size
        self.regions = {MEMORY: Region(self.size, vram_file, self.start), CONFIG: Region(4096),
                        DOORBELLS: Region(2 << 20), REGISTERS: Region(4 << 20)}
        self.fixed, self.config = fixed_registers(index, count, self.size), tables.pci_config()
        self.space = KernelSpace(self)
        self.smu = firmware.Smu(self)
        self.reset()

    def reset(self):
        """As at power-on."""
        self.faults, self.partitions = set(), 1
        self.smu.power_on()
        self.restart()

    def restart(self):
        """As after the driver's mode 1 reset."""
        self.registers, self.rings = defaultdict(int, {SMU_REPLY: 1}), {}
        self.psp, self.scheduler = firmware.Psp(self), Scheduler(self)
        self.split(self.partitions)
        self.faults -= {"stuck", "halted"}
        for offset, table in (0, tables.rom()), (self.size - 65536, tables.discovery()):
            self.space.store(FRAME_BUFFER + self.start + offset, table)

    def split(self, partitions):
        self.partitions = partitions
        self.registers[PARTITION] = {1: 0, 2: 1, 4: 3, 8: 4}[partitions] << 4
        self.registers[GC[0] + 0xD828] = 8 // partitions << 3

    def control(self, word, value):
        """Causes a fault. The first six end with a value of 0.

        endless        the built-in test's kernel never ends, but can be preempted
        wrong          it gives one wrong word
        stuck          any kernel neither ends nor can be preempted, until a reset
        halted         no queue runs, not even the driver's, until a reset
        gone           all reads give ones
        slow           the firmware is not ready, which keeps the driver in a reset
        corrected, deferred, uncorrectable: that many errors in HBM
        fatal          the interrupt of a fatal error
        temperature    in Celsius
        is-stuck       only asks whether a queue is"""
        if word == "is-stuck":
            return any(queue.is_stuck for queue in self.scheduler.queues.values())
        if word in ("endless", "wrong", "stuck", "halted", "gone", "slow"):
            (self.faults.add if value else self.faults.discard)(word)
        elif word == "fatal":
            self.registers[BIF_INTERRUPT] |= FATAL_ERROR
            self.signal()
        elif word == "temperature":
            self.smu.temperature = value
        else:
            self.smu.add_errors(word, value)

    def pair(self, register):
        return self.registers[register] | self.registers[register + 1] << 32

    def read(self, region, offset, count):
        if "gone" in self.faults:
            return b"\xff" * count
        if region == CONFIG:
            return bytes(self.config[offset:offset + count])
        return self.get(offset >> 2).to_bytes(8, "little")[:count]

    def write(self, region, offset, data):
        value = int.from_bytes(data, "little")
        if region == CONFIG and offset in WRITABLE_CONFIG:
            self.config[offset:offset + 2] = data[:2].ljust(2, b"\0")
        elif region == REGISTERS:
            self.set(offset >> 2, value)
        elif region == DOORBELLS and "halted" not in self.faults:
            if offset >> 2 in self.rings:
                self.rings[offset >> 2].ring(value)
            else:
                self.scheduler.ring(offset >> 2)

    def resolve(self, register):
        if register != DATA:
            return register
        return (self.registers[INDEX] | self.registers[INDEX_HIGH] << 32) >> 2

    def get(self, register):
        if register == VRAM_DATA:
            at = self.registers[VRAM_INDEX] & 0x7FFFFFFF | self.registers[VRAM_INDEX_HIGH] << 31
            return int.from_bytes(self.vram[self.start + at:self.start + at + 4], "little")
        register = self.resolve(register)
        if register == PSP_READY and "slow" in self.faults:
            return 0
        return self.fixed.get(register, self.registers[register])

    def set(self, register, value):
        register = self.resolve(register)
        if register == BIF_INTERRUPT and value & CLEAR_FATAL_ERROR:
            value &= ~(CLEAR_FATAL_ERROR | FATAL_ERROR)
        self.registers[register] = value
        if register == SMU_MESSAGE:
            answer = self.smu.answer(value, self.registers[SMU_ARGUMENT])
            self.registers |= {SMU_ARGUMENT: answer, SMU_REPLY: 1}
        elif register == PSP_CONTROL:
            self.psp.head = self.registers[PSP_TAIL] = 0
        elif register == PSP_TAIL:
            self.psp.run(self.pair(PSP_RING), self.registers[PSP_RING + 2], value)
        elif (base := register - CAPTURE_CLOCK) in GC:
            self.registers[base + CLOCK + 1], self.registers[base + CLOCK] = divmod(
                interrupts.ticks(), 2**32)
        elif (base := register - HQD_ACTIVE) in GC and value & 1:  # the ring that maps the rest
            words = [self.registers[register - 2 + n] for n in range(rings.N_REGISTERS)]
            rings.ComputeRing(self, words, GC.index(base))
        elif (base := register - SDMA_CONTROL) in SDMA and value & 1:
            rings.CopyRing(self, SDMA.index(base), base)
