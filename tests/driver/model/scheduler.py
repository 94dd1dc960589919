"""The firmware's scheduler, and the processes' queues that KFD gives it in a run list.

A queue keeps its place in its process's memory, so preempting it has nothing to save."""

import struct

from driver.model import interrupts, kernels, rings, sdma
from driver.model.memory import PageFault, ProcessSpace, wide

# hsa_packet_type_t. With a vendor's packet, ROCr drops the caches.
VENDOR, INVALID, DISPATCH, BARRIER_AND = range(4)
# In amd_signal_t.
SIGNAL_VALUE, SIGNAL_MAILBOX, SIGNAL_EVENT, SIGNAL_TIMES = 8, 16, 24, 32
PACKET_BYTES = 64


class ComputeQueue(rings.ComputeRegisters):
    """AQL, as the HSA System Architecture describes it."""

    def __init__(self, space, descriptor, xcc, owner):
        super().__init__(space.gpu.space.words(descriptor + rings.MQD_REGISTERS, rings.N_REGISTERS))
        self.space, self.xcc, self.owner, self.is_stuck = space, xcc, owner, False

    def run(self):
        """Returns False if it has to wait."""
        space = self.space
        while (head := space.get_wide(self.head_at)) < space.get_wide(self.tail_at):
            address = self.base + head * PACKET_BYTES % (4 * self.size)
            packet, began = space.load(address, PACKET_BYTES), interrupts.ticks()
            if packet[0] == INVALID or packet[0] == BARRIER_AND and self.is_barred(packet):
                return False
            if packet[0] == DISPATCH:
                self.is_stuck |= "stuck" in space.gpu.faults
                if self.is_stuck or not kernels.dispatch(space, packet):
                    break
            assert packet[0] in (VENDOR, DISPATCH, BARRIER_AND), packet
            space.store(address, bytes([INVALID, 0]))
            space.put_wide(self.head_at, head + 1)
            if signal := struct.unpack_from("<Q", packet, 56)[0]:
                self.complete(signal, began)
        return True

    def is_barred(self, packet):
        return any(signal and self.space.get_wide(signal + SIGNAL_VALUE)
                   for signal in struct.unpack_from("<5Q", packet, 8))

    def complete(self, signal, began):
        space = self.space
        mailbox, event = space.get_wide(signal + SIGNAL_MAILBOX), space.words(
            signal + SIGNAL_EVENT, 1)[0]
        space.store(signal + SIGNAL_TIMES, struct.pack("<2Q", began, interrupts.ticks()))
        space.put_wide(signal + SIGNAL_VALUE, space.get_wide(signal + SIGNAL_VALUE) - 1)
        if mailbox:
            space.put_wide(mailbox, event)
            interrupts.end_of_pipe(space.gpu, self.xcc, data=event, **self.owner)


class CopyQueue:
    is_stuck = False

    def __init__(self, space, descriptor, tail_at, xcc, owner):
        words = space.gpu.space.words(descriptor, 128)  # struct v9_sdma_mqd
        self.space, self.tail_at, self.xcc, self.owner = space, tail_at, xcc, owner
        self.base, self.size = wide(words, 1) << 8, 1 << (words[0] >> 1 & 31)
        self.head_at, self.engine = words[9] | words[8] << 32, words[126]

    def run(self):
        space = self.space
        head, tail = space.get_wide(self.head_at), space.get_wide(self.tail_at)
        words = rings.read_ring(space, self.base, self.size, head // 4, tail // 4)
        n_done = sdma.run(space, self.engine, words, **self.owner)
        space.put_wide(self.head_at, head + 4 * n_done)
        return n_done == len(words)


class Scheduler:
    """Each partition has a run list of its own, and is known here by one of its XCCs."""

    def __init__(self, gpu):
        self.gpu, self.queues, self.waiting = gpu, {}, set()

    def start(self, xcc, run_list):
        for operation, p in rings.packets(run_list):
            if operation == rings.MAP_PROCESS:
                space = ProcessSpace(self.gpu, wide(p, 1))
                # In CPX, two partitions share a die's VMIDs: kgd2kfd_device_init().
                owner = {"pasid": p[0] & 0xFFFF, "vmid": 12 if xcc % 2 else 8}
            elif operation == rings.MAP_QUEUES:
                doorbell, copies = p[1] >> 2 & 0x3FFFFFF, p[0] >> 2 & 3 or p[0] >> 26 & 7
                self.queues[doorbell] = (
                    CopyQueue(space, wide(p, 2), wide(p, 4), xcc, owner) if copies else
                    ComputeQueue(space, wide(p, 2), xcc, owner))
                self.ring(doorbell)

    def preempt(self, xcc):
        """Returns the doorbell of a queue that would not stop, or 0."""
        self.queues = {doorbell: queue for doorbell, queue in self.queues.items()
                       if queue.xcc != xcc or queue.is_stuck}
        self.waiting &= self.queues.keys()
        return next((doorbell for doorbell, queue in self.queues.items() if queue.xcc == xcc), 0)

    def ring(self, doorbell):
        self.waiting.discard(doorbell)
        try:
            if (queue := self.queues.get(doorbell)) and not queue.run():
                self.waiting.add(doorbell)
        except PageFault as fault:
            del self.queues[doorbell]
            interrupts.page_fault(self.gpu, *fault.args, **queue.owner)

    def poll(self):
        for doorbell in list(self.waiting):
            self.ring(doorbell)
