"""A simulated GPU node: a folder with the /sys, /dev and /opt that amdgpu and ROCm would make.

Each value that a probe depends on names its source: a function of Linux 6.12, unless another
version is given, or a public output. "A KFD dump" is a published copy of a real node's sysfs."""

import errno
import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from sim import metrics

MIB, GIB = 1 << 20, 1 << 30
# KFD's order is not the bus's, as in a KFD dump of 8 x MI210.
BUSES = (0x05, 0x26, 0x46, 0x65, 0xA6, 0x85, 0xC6, 0xE5)
CPU_NODES = 2
# aer_correctable_error_string and aer_uncorrectable_error_string
AER_CORRECTED = "RxErr BadTLP BadDLLP Rollover Timeout NonFatalErr CorrIntErr HeaderOF"
AER_UNCORRECTED = """Undefined DLP SDES TLP FCP CmpltTO CmpltAbrt UnxCmplt RxOF MalfTLP ECRC
    UnsupReq ACSViol UncorrIntErr BlockedTLP AtomicOpBlocked TLPBlockedErr PoisonTLPBlocked
    DMWrReqBlocked IDECheck MisIDETLP PCRC_CHECK TLPXlatBlocked"""


@dataclass(frozen=True)
class Kind:
    device_id: int  # libdrm's amdgpu.ids
    gfx: int  # kgd2kfd_probe()
    compute_units: int  # KFD dumps; for MI100, MI308X and the Radeon, AMD's data sheets
    vram: int  # KFD dumps, and rocm-smi's output in ROCm issue 4750
    count: int = 8
    dies: int = 8  # num_xcc in KFD dumps
    partitions: int = 1  # aqua_vanjaram_switch_partition_mode()
    minors: int = 8  # DRM nodes for each GPU, whatever the mode: amdgpu_xcp_dev_alloc()
    wavefront: int = 64  # wave_front_size in KFD dumps
    pci_class: int = 0x120000  # pciidlist in amdgpu_drv.c
    idle_vram: int = 297771008  # ROCm issue 4750
    shared_memory: bool = False  # amdgpu_vram_attrs_is_visible() hides an APU's counts
    virtual: bool = False
    metrics: int = 5  # the revision of gpu_metrics: smu_v13_0_6_get_gpu_metrics() and its like
    ras: str = "{}_err_count"  # amdgpu_ras_sysfs_create(); in 7.2, add_aca_sysfs()
    sensors: tuple = ("junction", "mem")  # hwmon_attributes_visible()
    link: str = "32.0"  # lspci in ROCm issue 4454


MI300X = Kind(0x74A1, 90402, 304, 206141652992)
OLDER = {"metrics": 3, "sensors": ("edge", "junction", "mem"), "link": "16.0"}
KINDS = {
    "mi300x": MI300X,
    "mi300x-cpx": replace(MI300X, partitions=8),
    "mi300x-vf": replace(MI300X, device_id=0x74B5, virtual=True, ras=""),
    "mi308x": replace(MI300X, device_id=0x74A2, compute_units=80, dies=4, metrics=6),
    "mi325x": replace(MI300X, device_id=0x74A5, vram=274861129728, metrics=7),
    "mi300a": Kind(0x74A0, 90402, 228, 128 * GIB, count=4, dies=6, shared_memory=True),
    "mi350x": Kind(0x75A0, 90500, 256, 309220868096, metrics=8, ras="aca_{}"),
    "mi355x": Kind(0x75A3, 90500, 256, 309220868096, metrics=9, ras="aca_{}"),
    "mi210": Kind(0x740F, 90010, 104, 68702699520, dies=1, minors=1, pci_class=0x038000,
                  idle_vram=10985472, **OLDER),
    "mi100": Kind(0x738C, 90008, 120, 34342961152, count=4, dies=1, minors=1, pci_class=0x038000,
                  idle_vram=6 * MIB, **OLDER),
    "radeon": Kind(0x7550, 120001, 64, 17095983104, count=1, dies=1, minors=1, wavefront=32,
                   pci_class=0x030000, idle_vram=60 * MIB, ras="", **OLDER),
}


def put(path, content):
    """Replaces a file at once, so that no probe sees half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    data = content if isinstance(content, bytes) else f"{content}\n".encode()
    if not path.exists():
        path.write_bytes(data)
        return
    temporary, old = path.with_name(f".{path.name}"), path.stat()
    temporary.write_bytes(data)
    os.chown(temporary, old.st_uid, old.st_gid)
    temporary.chmod(old.st_mode)
    temporary.replace(path)


def put_all(folder, **files):
    for name, content in files.items():
        put(folder / name, content)


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))


def properties(**values):
    return "\n".join(f"{key} {value}" for key, value in values.items())


class Gpu:
    def __init__(self, node, index):
        self.node, self.index, self.kind = node, index, node.kind
        self.domain, self.bus = (index, 2) if self.kind.shared_memory else (
            index // len(BUSES), BUSES[index % len(BUSES)])
        self.address = f"{self.domain:04x}:{self.bus:02x}:00.0"
        self.unique_id = 0xE3AA140F9A5F9E31 + (index << 48)
        self.partitions = self.kind.partitions
        self.holders = {}
        self.leaked = 0
        # A root port, then the two bridges of the GPU's own switch.
        root = node.sys / f"devices/pci{self.domain:04x}:{self.bus - 2:02x}"
        self.port = root / f"{self.domain:04x}:{self.bus - 2:02x}:01.1"
        self.slot = self.port / f"{self.domain:04x}:{self.bus - 2:02x}:02.0"
        self.pci = self.slot / f"{self.domain:04x}:{self.bus - 1:02x}:00.0" / self.address
        self.hwmon = self.pci / f"hwmon/hwmon{index}"

    @property
    def minors(self):
        return [128 + self.index * self.kind.minors + p for p in range(self.partitions)]

    @property
    def uuid(self):
        return f"GPU-{self.unique_id:016x}"

    def gpu_id(self, partition=0):
        return 1000 * (self.index + 1) + partition

    def render_node(self, partition=0):
        return self.node.root / f"dev/dri/renderD{self.minors[partition]}"

    def plug_in(self):
        kind = self.kind
        # MI300X's are from lspci in ROCm issue 4454, and the rest from pci.ids.
        own = [(0x1022, 0x1500), (0x1002, 0x1501)] if kind.dies > 1 else [
            (0x1002, 0x1478), (0x1002, 0x1479)]
        for bridge, ids in zip((self.port, self.slot, self.pci.parent), [(0x1022, 0x14AB), *own]):
            self.node.add_pci(bridge, *ids, 0x060400)
        self.node.add_pci(self.pci, 0x1002, kind.device_id, kind.pci_class, "amdgpu")
        # amdgpu_get_unique_id(), amdgpu_get_gpu_busy_percent(), amdgpu_atombios_get_vbios_version()
        put_all(self.pci, unique_id=f"{self.unique_id:016x}", gpu_busy_percent=0, numa_node=0,
                vbios_version="113-M3000100-102")
        # FW_VERSION_ATTR() in amdgpu_ucode.c
        put_all(self.pci / "fw_version", smc_fw_version="0x00556f00", sos_fw_version="0x00360054",
                mec_fw_version="0x000000b1")
        # is_fru_eeprom_supported()
        if kind.gfx in (90010, 90402, 90500) and not (kind.virtual or kind.shared_memory):
            put(self.pci / "serial_number", 692251001100 + self.index)
        put(self.pci / "iommu_group/type", "identity")  # iommu_group_show_type()
        # runtime_status_show() and amdgpu_mem_info_vram_total_show()
        put(self.pci / "power/runtime_status", "active")
        if not kind.shared_memory:
            put(self.pci / "mem_info_vram_total", kind.vram)
        self.update_vram()

        hwmon = self.hwmon
        # amdgpu_hwmon_show_power_input() and its like, in microwatts
        put_all(hwmon, name="amdgpu", in0_label="vddgfx", power1_input=140000000,
                power1_cap=750000000, power1_cap_default=750000000)
        self.add_health_files()
        link(hwmon / "device", self.pci)
        link(self.node.sys / "class/hwmon" / hwmon.name, hwmon)
        for offset in range(kind.minors):
            self.add_drm_nodes(offset)

    def add_health_files(self):
        kind = self.kind
        # amdgpu_hwmon_show_temp(), with the limits of AMD's sample output of amd-smi. A virtual
        # function has none: smu_v13_0_6_get_thermal_temperature_range().
        for label in kind.sensors:
            put(self.sensor(label, "label"), label)
            put(self.sensor(label), 45000)
            for name, celsius in ("crit", 100), ("emergency", 110):
                put(self.sensor(label, name), 0 if kind.virtual else 1000 * celsius)
        self.set_metrics()
        # amdgpu_get_power_dpm_force_performance_level(). The last two must never be read.
        put_all(self.pci, power_dpm_force_performance_level="auto", pcie_replay_count=0,
                xgmi_error=0, pcie_bw="0 0 256")
        if kind.dies > 1:
            # current_memory_partition_show() and amdgpu_gfx_get_current_compute_partition()
            put_all(self.pci, current_memory_partition="NPS1",
                    current_compute_partition="CPX" if kind.partitions > 1 else "SPX")
        if kind.ras:
            # amdgpu_ras_sysfs_features_read() and amdgpu_ras_sysfs_badpages_read()
            put_all(self.pci / "ras", features="feature mask: 0x7", gpu_vram_bad_pages=b"")
            for block in "umc", "gfx", "mmhub", "sdma", "xgmi_wafl":
                self.set_ras(block)
        # current_link_speed_show() and its like
        for device in self.port, self.slot, self.pci.parent, self.pci:
            put_all(device, max_link_width=16, max_link_speed=f"{kind.link} GT/s PCIe",
                    current_link_width=16, current_link_speed=f"{kind.link} GT/s PCIe")
            self.set_aer(device)

    def sensor(self, label, name="input"):
        return self.hwmon / f"temp{('edge', 'junction', 'mem').index(label) + 1}_{name}"

    def set_metrics(self, **values):
        """The links' states are those of amdgpu_get_xgmi_link_status() in 7.2."""
        peers = len(self.node.gpus) - 1
        links = [2] * 8 if self.kind.virtual else [1] * peers + [0xFFFF] * (8 - peers)
        put(self.pci / "gpu_metrics", metrics.build(self.kind.metrics, **{
            "hotspot": 45, "mem": 45, "power": 140, "busy": 0, "gfxclk": 132, "xgmi": links,
            "firmware_time": 1, "replays": 0, **values}))

    def set_ras(self, block="umc", ue=0, ce=0, de=0):
        """As amdgpu_ras_sysfs_read() prints them."""
        has_deferred = block == "umc" or self.kind.ras.startswith("aca")
        put(self.pci / "ras" / self.kind.ras.format(block),
            f"ue: {ue}\nce: {ce}" + f"\nde: {de}" * has_deferred)

    def set_aer(self, device, correctable=0, nonfatal=0, fatal=0):
        """As aer_stats_dev_attr() prints them."""
        def counts(names, counted, total, number):
            return properties(**dict.fromkeys(names.split(), 0) | {counted: number, total: number})

        put_all(device,
                aer_dev_correctable=counts(AER_CORRECTED, "RxErr", "TOTAL_ERR_COR", correctable),
                aer_dev_nonfatal=counts(AER_UNCORRECTED, "DLP", "TOTAL_ERR_NONFATAL", nonfatal),
                aer_dev_fatal=counts(AER_UNCORRECTED, "DLP", "TOTAL_ERR_FATAL", fatal))

    def log(self, *messages, after=0, level=6):
        """With the prefix of dev_fmt in amdgpu.h."""
        for message in messages:
            self.node.log(f"amdgpu {self.address}: amdgpu: {message}", after, level)

    def add_drm_nodes(self, offset):
        sys, card = self.node.sys, self.index * self.kind.minors + offset
        device = sys / f"devices/platform/amdgpu_xcp_{card}" if offset else self.pci
        for name, minor in (f"card{card}", card), (f"renderD{128 + card}", 128 + card):
            put(device / "drm" / name / "dev", f"226:{minor}")
            (device / "drm" / name / "device").unlink(missing_ok=True)
            (device / "drm" / name / "device").symlink_to(f"../../../{device.name}")
            link(sys / "class/drm" / name, device / "drm" / name)
            link(sys / f"dev/char/226:{minor}", device / "drm" / name)
        # A spare node exists, but does not open: amdgpu_xcp_open_device().
        self.set_device(offset, **({} if offset < self.partitions else {"open_error": 2}))

    def set_device(self, partition=0, vram=None, **faults):
        """Faults are open_error=ERRNO, ioctl_error=ERRNO and stopped=1. None heals it."""
        minor = self.minors[0] + partition
        self.node.put_device(f"dri/renderD{minor}", major=226, minor=minor,
                             device=self.kind.device_id, vram=vram or self.kind.vram, **faults)

    def write_kfd_node(self, folder, partition):
        """As node_show() prints it, with the values of KFD dumps."""
        kind, parts = self.kind, self.kind.partitions
        put_all(folder, gpu_id=self.gpu_id(partition), name="ip discovery")
        put(folder / "properties", properties(
            cpu_cores_count=0, simd_count=4 * kind.compute_units // parts, mem_banks_count=1,
            caches_count=0, io_links_count=1, wave_front_size=kind.wavefront, simd_per_cu=4,
            array_count=32 // parts, simd_arrays_per_engine=1, cu_per_simd_array=10,
            gfx_target_version=kind.gfx, vendor_id=0x1002, device_id=kind.device_id,
            location_id=self.bus << 8 | partition, domain=self.domain,
            drm_render_minor=self.minors[partition], hive_id=7773567030725891371 * (kind.count > 1),
            local_mem_size=0, unique_id=self.unique_id, num_xcc=max(kind.dies // parts, 1)))
        put(folder / "mem_banks/0/properties",
            properties(heap_type=1, size_in_bytes=kind.vram // parts, flags=0, width=8192))
        put(folder / "io_links/0/properties", properties(
            type=2, node_from=folder.name, node_to=0, weight=20, min_bandwidth=312,
            max_bandwidth=64000, flags=1))

    def update_vram(self):
        if not self.kind.shared_memory:
            used = self.kind.idle_vram + self.leaked + sum(self.holders.values())
            put(self.pci / "mem_info_vram_used", used)

    def leak(self, size):
        """VRAM that no process holds. 0 frees it."""
        self.leaked = size
        self.update_vram()

    def hold(self, pid, size, partition=0, has_queue=True):
        """Makes `pid` a KFD process with `size` bytes here. The files are those of
        kfd_procfs_add_sysfs_files() and kfd_procfs_add_queue()."""
        folder = self.node.kfd / f"proc/{pid}"
        for gpu in self.node.gpus:
            for each in range(gpu.partitions):
                if not (folder / f"vram_{gpu.gpu_id(each)}").exists():
                    for name in "vram_{}", "sdma_{}", "stats_{}/cu_occupancy":
                        put(folder / name.format(gpu.gpu_id(each)), 0)
        put_all(folder, pasid=32768, **{f"vram_{self.gpu_id(partition)}": size})
        if size and has_queue:
            put(folder / f"queues/{self.gpu_id(partition)}/gpuid", b"%d" % self.gpu_id(partition))
        self.holders[pid, partition] = size
        self.update_vram()

    def set_mode(self, name, partitions):
        self.partitions, self.kind = partitions, replace(self.kind, partitions=partitions)
        for offset in range(self.kind.minors):
            self.add_drm_nodes(offset)
        put(self.pci / "current_compute_partition", name)
        self.node.write_topology()

    def set_on_bus(self, answers):
        """All ones are what amdgpu_device_bus_status_check() looks for, in 7.2."""
        put(self.pci / "config", b"\x02\x10\xa1\x74\x07\x04\x10\x00" if answers else b"\xff" * 64)

    def refuse_reads(self, error, *patterns):
        """In the way of a capture: an empty file, and the error in one beside it."""
        for path in [path for pattern in patterns for path in self.pci.glob(pattern)]:
            put(path.with_name(f"{path.name}.errno"), error)
            put(path, b"")

    def unbind(self):
        """Stays on the bus, as after a failed initialisation."""
        (self.pci / "driver").unlink()
        self.node.in_kfd.remove(self)
        self.node.write_topology()

    def unplug(self, locks_kfd=False):
        """In 6.12, amdgpu_device_ip_fini_early() locks KFD for every GPU, and for good."""
        if locks_kfd:
            self.node.set_kfd_device(open_error=errno.EINVAL)
        self.unbind()
        (self.node.sys / "bus/pci/devices" / self.address).unlink()
        for minor in range(self.minors[0], self.minors[0] + self.kind.minors):
            for folder in self.node.root / "dev/dri", self.node.sys / "class/drm":
                (folder / f"renderD{minor}").unlink()

    def come_back(self):
        self.plug_in()
        self.node.in_kfd = [g for g in self.node.gpus if g is self or g in self.node.in_kfd]
        self.node.write_topology()


class Node:
    def __init__(self, root, kind="mi300x", count=None):
        self.root, self.kind = Path(root), KINDS[kind]
        self.sys = self.root / "sys"
        self.kfd = self.sys / "devices/virtual/kfd/kfd"
        count = self.kind.count if count is None else count
        self.gpus = [Gpu(self, index) for index in range(count)]
        self.in_kfd = list(self.gpus)
        self.generation = self.records = self.log_seconds = 0
        self.extend_topology = None

        self.load_driver()
        self.add_pci(self.sys / "devices/pci0000:f0/0000:f0:00.0", 0x1A03, 0x2000, 0x030000, "ast")
        for gpu in self.gpus:
            gpu.plug_in()
        (self.root / "dev/shm").mkdir()
        self.install_rocm("6.4.1-83")
        self.log("[drm] amdgpu kernel modesetting enabled.")
        put(self.root / "clock", "synchronised")
        put(self.root / "proc/sys/kernel/numa_balancing", 0)  # sysctl_numa_balancing()

    def log(self, message, after=0, level=6):
        """Appends a record as info_print_ext_header() does, this many seconds after the last."""
        self.records += 1
        self.log_seconds += after
        with open(self.root / "dev/kmsg", "a") as file:
            file.write(f"{level},{self.records},{self.log_seconds * 10**6 + self.records},-;"
                       f"{message}\n SUBSYSTEM=pci\n")

    def add_pci(self, folder, vendor, device, pci_class, driver=None):
        put_all(folder, vendor=f"0x{vendor:04x}", device=f"0x{device:04x}",
                config=vendor.to_bytes(2, "little") + device.to_bytes(2, "little") + b"\7\4\20\0",
                uevent=f"PCI_ID={vendor:04X}:{device:04X}\nPCI_SLOT_NAME={folder.name}",
                **{"class": f"0x{pci_class:06x}"})
        link(self.sys / "bus/pci/devices" / folder.name, folder)
        if driver:
            (self.sys / "bus/pci/drivers" / driver).mkdir(parents=True, exist_ok=True)
            link(folder / "driver", self.sys / "bus/pci/drivers" / driver)

    def put_device(self, name, **fields):
        path = self.root / "dev" / name
        is_new = not path.exists()
        put(path, "SIMDEV " + " ".join(f"{key}={value}" for key, value in fields.items()))
        if is_new:
            path.chmod(0o666)

    def set_kfd_device(self, **faults):
        self.put_device("kfd", major=235, minor=0, **faults)

    def restrict_devices(self, gid):
        """As udev does with the render group."""
        for path in self.root / "dev/kfd", *(self.root / "dev/dri").iterdir():
            os.chown(path, 0, gid)
            path.chmod(0o660)

    def load_driver(self, version="6.12.12"):
        """Only AMD's own module has a version: ROCm/k8s-device-plugin issue 157."""
        put_all(self.sys / "module/amdgpu", initstate="live", version=version)
        (self.kfd / "proc").mkdir(parents=True, exist_ok=True)
        self.write_topology()
        link(self.sys / "class/kfd/kfd", self.kfd)
        self.set_kfd_device()

    def begin_reset(self):
        """Of the whole hive. See amdgpu_in_reset() in amdgpu_pm.c, and kfd_is_locked()."""
        for gpu in self.gpus:
            gpu.refuse_reads(errno.EPERM, "gpu_metrics", "gpu_busy_percent", "unique_id",
                             "power_dpm_force_performance_level", "hwmon/*/*_input",
                             "hwmon/*/power1_cap", "hwmon/*/power1_cap_default")
            for path in (gpu.pci / "ras").glob("*_err_count"):
                put(path, "Query currently inaccessible")  # amdgpu_ras_sysfs_read()
        self.set_kfd_device(open_error=errno.EINVAL)

    def unload_driver(self):
        (self.sys / "class/kfd/kfd").unlink()
        shutil.rmtree(self.sys / "module/amdgpu")

    def write_topology(self):
        """Numbers the nodes afresh, as KFD does, and swaps the new topology in."""
        self.generation += 1
        topology = self.kfd / f".topology{self.generation}"
        put(topology / "generation_id", self.generation)
        for number in range(CPU_NODES):
            put_all(topology / f"nodes/{number}", gpu_id=0, name="", properties=properties(
                cpu_cores_count=96, simd_count=0, gfx_target_version=0, vendor_id=0, device_id=0,
                location_id=0, domain=0, drm_render_minor=0, hive_id=0))
            (topology / f"nodes/{number}/io_links").mkdir()
        logical = [(gpu, partition) for gpu in self.in_kfd for partition in range(gpu.partitions)]
        for number, (gpu, partition) in enumerate(logical, CPU_NODES):
            gpu.write_kfd_node(topology / f"nodes/{number}", partition)
        if self.extend_topology:
            folders = [topology / f"nodes/{number}" for number in range(CPU_NODES + len(logical))]
            self.extend_topology(topology, folders[:CPU_NODES], folders[CPU_NODES:])
        link(self.kfd / ".next", topology)
        (self.kfd / ".next").replace(self.kfd / "topology")

    def set_rdma_port(self, adapter, state="4: ACTIVE", rate="400 Gb/sec (4X NDR)"):
        """As state_show() and rate_show() of the InfiniBand core print them."""
        put_all(self.sys / f"class/infiniband/{adapter}/ports/1", state=state, rate=rate)

    def release(self, pid, leaking=False):
        """The process has exited, and the driver has freed its memory, or not yet."""
        for gpu in self.gpus:
            gpu.leaked += leaking * sum(n for key, n in gpu.holders.items() if key[0] == pid)
            gpu.holders = {key: size for key, size in gpu.holders.items() if key[0] != pid}
            gpu.update_vram()
        shutil.rmtree(self.kfd / f"proc/{pid}")

    def install_rocm(self, version):
        """As the CMakeLists.txt of ROCm/rocm-core lays it out."""
        prefix = self.root / f"opt/rocm-{version.split('-')[0]}"
        put(prefix / ".info/version", version)
        for header in "hip/hip_runtime.h", "hipblas/hipblas.h", "rocblas/rocblas.h":
            put(prefix / "include" / header, "")
        link(self.root / "opt/rocm", prefix)
        return prefix
