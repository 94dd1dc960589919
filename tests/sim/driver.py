"""The other half of sim/kfd: it shows a helper's memory and queues on the simulated node, tells it
which faults its GPUs have, and keeps a record of what each helper did."""

import collections
import contextlib
import os
import socket
import struct
import threading
from dataclasses import dataclass, field
from pathlib import Path

from sim.node import MIB, properties, put

# Far less than a real GPU has free, so that the deep test fits in this machine.
FREE_BYTES = 288 * MIB


@dataclass
class Session:
    pid: int
    uid: int
    company: int  # how many others were alive when it began
    own_pid: str = ""  # as it sees itself, and as the daemon does
    attached: list = field(default_factory=list)
    seeds: dict = field(default_factory=lambda: collections.defaultdict(list))
    copies: int = 0
    held: dict = field(default_factory=lambda: collections.defaultdict(int))
    has_xnack: bool = False
    is_over: bool = False

    @property
    def gpus(self):
        """The indices of those on which our kernel ran."""
        return sorted({gpu_id // 1000 - 1 for gpu_id in self.seeds})


class Driver:
    """`faults` maps a GPU's index to one of those that sim/kfd knows, or to a function that takes
    the partition and gives one. Our kernel runs only while `may_dispatch` is set, and a helper's
    memory comes back only while `may_free` is."""

    def __init__(self, node, lock):
        self.node, self.lock = node, lock
        self.queue_bytes = 2 * MIB
        self.starts_with_xnack = False  # as with amdgpu.noretry=0
        self.faults, self.sessions, self.violations, self.threads = {}, [], [], []
        self.may_dispatch, self.may_free = threading.Event(), threading.Event()
        self.may_dispatch.set()
        self.may_free.set()
        node.extend_topology = extend_topology
        node.write_topology()
        self.server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.server.bind(str(node.root / "driver.sock"))
        (node.root / "driver.sock").chmod(0o666)
        self.server.listen()
        self.acceptor = threading.Thread(target=self.accept)
        self.acceptor.start()

    def stop(self):
        self.may_dispatch.set()
        self.may_free.set()
        self.server.shutdown(socket.SHUT_RDWR)
        self.acceptor.join()
        self.server.close()
        for thread, line in self.threads:
            with contextlib.suppress(OSError):
                line.shutdown(socket.SHUT_RDWR)
            thread.join()
        assert not self.violations

    def live(self):
        return [session for session in self.sessions if not session.is_over]

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                line, _ = self.server.accept()
                pid, uid, _ = struct.unpack(
                    "3i", line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
                self.sessions.append(Session(pid, uid, len(self.live()),
                                             has_xnack=self.starts_with_xnack))
                thread = threading.Thread(target=self.serve, args=(line, self.sessions[-1]))
                self.threads.append((thread, line))
                thread.start()

    def serve(self, line, session):
        with line, contextlib.suppress(OSError):
            while message := line.recv(128).decode():
                session.own_pid, what, gpu_id, amount = message.split()
                line.send(self.answer(session, what, int(gpu_id), int(amount)).encode())
        self.may_free.wait()
        session.is_over = True
        if session.held:
            with self.lock:
                self.node.release(session.own_pid)

    def answer(self, session, what, gpu_id, amount):
        if what.startswith("violation"):
            self.violations.append(what)
            return "0 "
        if what == "xnack":
            session.has_xnack = {0: False, 1: True}.get(amount, session.has_xnack)
            return "0 " + "on" * session.has_xnack
        index, partition = gpu_id // 1000 - 1, gpu_id % 1000
        if what == "attach":
            session.attached.append(gpu_id)
        elif what == "dispatch":
            session.seeds[gpu_id].append(amount)
            while not self.may_dispatch.wait(0.005) and os.path.exists(f"/proc/{session.pid}"):
                pass
        session.copies += what == "copy"
        fault = self.faults.get(index, "")
        fault = fault(partition) if callable(fault) else fault
        if what in ("allocate", "free", "queue") and fault != "full":
            change = {"allocate": amount, "free": -amount, "queue": self.queue_bytes}[what]
            session.held[gpu_id] += change
            with self.lock:
                self.node.gpus[index].hold(session.own_pid, session.held[gpu_id], partition)
        return f"{0 if fault == 'full' else FREE_BYTES} {fault}"


def extend(path, **values):
    old = dict(line.split() for line in Path(path).read_text().splitlines())
    put(path, properties(**{**old, **values}))


def extend_topology(topology, cpus, gpus):
    """What ROCr reads and no probe does, with the values of KFD dumps. The capabilities lack SVM,
    which is not simulated."""
    put(topology / "system_properties", properties(platform_oem=0, platform_id=0, platform_rev=0))
    for cpu in cpus:
        links = gpus if cpu == cpus[0] else []
        extend(cpu / "properties", cpu_cores_count=1, cpu_core_id_base=0, mem_banks_count=1,
               caches_count=0, io_links_count=len(links))
        put(cpu / "mem_banks/0/properties", properties(
            heap_type=0, size_in_bytes=16 << 30, flags=0, width=64, mem_clk_max=4800))
        for number, gpu in enumerate(links):
            put(cpu / f"io_links/{number}/properties", properties(
                type=2, node_from=0, node_to=gpu.name, weight=20, flags=1))
    for gpu in gpus:
        peers = [peer for peer in gpus if peer != gpu]
        is_whole = "array_count 32" in (gpu / "properties").read_text()
        extend(gpu / "properties", caches_count=1, io_links_count=1 + len(peers), p2p_links_count=0,
               max_waves_per_simd=8, lds_size_in_kb=64, max_slots_scratch_cu=32,
               capability=0xAC73A280 & ~(1 << 27), debug_prop=1511, fw_version=177,
               sdma_fw_version=24, num_sdma_engines=2, num_sdma_xgmi_engines=14 * is_whole,
               num_sdma_queues_per_engine=8, num_cp_queues=24, max_engine_clk_fcompute=2100,
               simd_id_base=2147487744)
        put(gpu / "caches/0/properties", properties(
            processor_id_low=2147487744, level=1, size=32, cache_line_size=128, type=9,
            sibling_map="1,0"))
        for number, peer in enumerate(peers, 1):
            put(gpu / f"io_links/{number}/properties", properties(
                type=11, node_from=gpu.name, node_to=peer.name, weight=15, min_bandwidth=64000,
                max_bandwidth=64000, flags=1))
