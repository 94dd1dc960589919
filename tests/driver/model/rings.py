"""The kernel's own queues. Their PM4 packets are in soc15d.h and kfd_pm4_headers_ai.h."""

from driver.model import interrupts, sdma
from driver.model.memory import wide
from driver.model.tables import GC

WRITE_DATA, INDIRECT_BUFFER, RELEASE_MEM, SET_UCONFIG_REG = 0x37, 0x3F, 0x49, 0x79
MAP_PROCESS, MAP_QUEUES, UNMAP_QUEUES, QUERY_STATUS, RUN_LIST = 0xA1, 0xA2, 0xA3, 0xA4, 0xA5
# In struct v9_mqd, in bytes: the copy of the queue's registers, and queue_doorbell_id0.
MQD_REGISTERS, MQD_STUCK_DOORBELL = 4 * 128, 4 * 240
N_REGISTERS = 18


def packets(words):
    at = 0
    while at < len(words):
        end = at + 1 + ((words[at] >> 16) + 1 & 0x3FFF)
        yield words[at] >> 8 & 0xFF, words[at + 1:end]
        at = end


def read_ring(space, base, size, head, tail):
    """All in words."""
    head, tail = head % size, tail % size
    words = space.words(base + 4 * head, (tail if tail >= head else size) - head)
    return words + space.words(base, tail if tail < head else 0)


class ComputeRegisters:
    """From CP_MQD_BASE_ADDR to CP_HQD_PQ_CONTROL, as a queue's descriptor also has them."""

    def __init__(self, words):
        self.descriptor, self.base = wide(words), wide(words, 8) << 8
        self.head_at, self.tail_at = wide(words, 11), wide(words, 13)
        self.doorbell, self.size = words[15] >> 2 & 0x3FFFFFF, 2 << (words[17] & 63)


class ComputeRing(ComputeRegisters):
    def __init__(self, gpu, words, xcc, name=0, schedules=False):
        """`name` is its id in interrupts. KFD talks to the scheduler by one that `schedules`."""
        super().__init__(words)
        self.gpu, self.xcc, self.name, self.schedules, self.head = gpu, xcc, name, schedules, 0
        gpu.rings[self.doorbell] = self

    def ring(self, tail):
        head, self.head = self.head, tail % self.size
        self.run(read_ring(self.gpu.space, self.base, self.size, head, tail))
        self.gpu.space.put(self.head_at, self.head)

    def run(self, words):
        gpu, space = self.gpu, self.gpu.space
        for operation, p in packets(words):
            if operation == SET_UCONFIG_REG:
                gpu.registers[GC[self.xcc] + 0xA000 + p[0]] = p[1]
            elif operation == WRITE_DATA and p[0] >> 8 & 15:  # to memory
                space.put(wide(p, 1), *p[3:])
            elif operation == INDIRECT_BUFFER and not p[2] >> 24 & 15:  # not a process's
                self.run(space.words(wide(p), p[2] & 0xFFFFF))
            elif operation == RELEASE_MEM:
                space.put(wide(p, 2), *p[4:4 + (p[1] >> 29)])
                if p[1] >> 24 & 7:
                    interrupts.end_of_pipe(gpu, self.xcc, ring=self.name)
            elif operation == MAP_QUEUES:
                name = (p[0] >> 13 & 7) << 4 | (p[0] >> 18 & 1) + 1 << 2 | p[0] >> 16 & 3
                ComputeRing(gpu, space.words(wide(p, 2) + MQD_REGISTERS, N_REGISTERS), self.xcc,
                            name, schedules=p[0] >> 26 & 7 == 1)
            elif operation == RUN_LIST:
                gpu.scheduler.start(self.xcc, space.words(wide(p), p[2] & 0xFFFFF))
            elif operation == UNMAP_QUEUES and self.schedules:
                space.put(self.descriptor + MQD_STUCK_DOORBELL, gpu.scheduler.preempt(self.xcc))
            elif operation == QUERY_STATUS:
                space.put(wide(p, 2), *p[4:6])


class CopyRing:
    def __init__(self, gpu, engine, at):
        """From that engine's registers, which begin `at` there."""
        registers = gpu.registers
        self.space, self.engine = gpu.space, engine
        self.base, self.size = gpu.pair(at + 0x81) << 8, 1 << (registers[at + 0x80] >> 1 & 31)
        self.head = gpu.pair(at + 0x83)
        self.head_at = registers[at + 0x89] & ~3 | registers[at + 0x88] << 32
        gpu.rings[registers[at + 0xAB] >> 2] = self

    def ring(self, tail):
        head, self.head = self.head, tail
        sdma.run(self.space, self.engine,
                 read_ring(self.space, self.base, self.size, head // 4, tail // 4))
        self.space.put_wide(self.head_at, tail % (4 * self.size))
