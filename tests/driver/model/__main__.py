"""Plays one GPU, until QEMU ends.

Usage: python3 -m driver.model INDEX COUNT VRAM QEMU CONTROL KERNEL
VRAM, QEMU and CONTROL are descriptors: the whole hive's memory, a socket that QEMU will connect to,
and one that gives lines for Gpu.control(). KERNEL is the library made from sim/kfd/lanes.c."""

import ctypes
import json
import select
import socket
import sys

from driver.model.gpu import Gpu

# How often a queue that waits for a word in memory looks at it.
POLL_SECONDS = 0.005


def main():
    index, count, vram, listener, control = map(int, sys.argv[1:6])
    gpu = Gpu(index, count, vram, ctypes.CDLL(sys.argv[6]))
    qemu, control = socket.socket(fileno=listener).accept()[0], socket.socket(fileno=control)
    while True:
        timeout = POLL_SECONDS if gpu.scheduler.waiting else None
        ready = select.select([qemu, control], [], [], timeout)[0]
        if qemu in ready:
            gpu.serve_one(qemu)
        if control in ready:
            word, value = (control.recv(256).decode() or sys.exit()).split()
            control.send(json.dumps(gpu.control(word, int(value))).encode())
        if not ready:
            gpu.scheduler.poll()


main()
