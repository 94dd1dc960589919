"""The ring of interrupts: amdgpu_ih_decode_iv_helper() and soc15_ih_clientid.h."""

import struct
import time

from driver.model.tables import IH

CONTROL, BASE, TAIL, REPORT_HIGH, REPORT_LOW = IH + 0x80, IH + 0x81, IH + 0x84, IH + 0x85, IH + 0x86


def ticks():
    """The GPU's clock, of 100 MHz."""
    return time.monotonic_ns() // 10


def send(gpu, client, source, die, ring=0, vmid=0, pasid=0, data=0):
    registers, now = gpu.registers, ticks()
    size, tail = 4 << (registers[CONTROL] >> 1 & 31), registers[TAIL]
    struct.pack_into("<8I", *gpu.system_memory((gpu.pair(BASE) << 8) + tail),
                     client | source << 8 | ring << 16 | vmid << 24, now & 0xFFFFFFFF,
                     now >> 32 & 0xFFFF, pasid | die << 16, data, 0, 0, 0)
    registers[TAIL] = (tail + 32) % size
    struct.pack_into("<I", *gpu.system_memory(registers[REPORT_LOW] | registers[REPORT_HIGH] << 32),
                     registers[TAIL])
    gpu.signal()


def end_of_pipe(gpu, xcc, **fields):
    send(gpu, 0x14, 181, xcc // 2 * 4 + 1 + xcc % 2, **fields)


def copy_trap(gpu, engine, **fields):
    send(gpu, (8, 9, 1, 4)[engine % 4], 224, engine // 4 * 4, **fields)


def page_fault(gpu, address, **fields):
    send(gpu, 0x1B, 0, 1, data=address >> 12 & 0xFFFFFFFF, **fields)
