"""The two processors that the driver sends messages to. Their answers are of our own making."""

import struct
import time
from collections import defaultdict

from driver.model import tables
from driver.model.memory import wide

UNCORRECTED_BANKS, CORRECTED_BANKS = 0x36, 0x3A
MCA_STATUS = {"corrected": 1 << 46, "deferred": 1 << 44, "uncorrectable": 1 << 61 | 1 << 57}


class Psp:
    """The security processor: psp_gfx_if.h, and ta_xgmi_if.h for its application."""

    LOAD_APPLICATION, CALL_APPLICATION, PARTITION = 1, 3, 0x27

    def __init__(self, gpu):
        self.gpu, self.space = gpu, gpu.space
        self.head, self.shared = 0, {}

    def run(self, ring, size, tail):
        while self.head != tail:
            frame = self.space.words(ring + 4 * self.head, 6)
            self.head = (self.head + 16) % (size // 4)
            command, session = self.space.words(wide(frame), 16), len(self.shared) + 1
            if command[2] == self.LOAD_APPLICATION:
                self.shared[session] = wide(command, 10)
            elif command[2] == self.CALL_APPLICATION:
                self.answer_xgmi(self.shared[command[7]], command[8])
            elif command[2] == self.PARTITION:
                self.gpu.split(command[7])
            self.space.put(wide(frame) + 864, 0, session, 0, 0, 4 << 20)
            self.space.put(wide(frame, 3), frame[5])

    def answer_xgmi(self, shared, command):
        """The other applications do not look where these answers are written."""
        space, output = self.space, shared + 1048
        if command in (1, 2):  # the ids of the GPU and of its hive
            space.put(output, self.gpu.index + 1 if command == 1 else 0, 0x1234)
        elif command == 3:  # the topology: each peer is one hop away, and shares its memory
            space.store(output, space.load(shared + 16, 1032))
            for peer in range(min(space.words(output, 1)[0], 8)):
                space.store(output + 16 + 16 * peer, b"\1\1")
        elif command == 0xB:  # the number of links to each peer
            for peer in range(8):
                space.store(output + 16 + 16 * peer, b"\1")


class Smu:
    """Power, sensors, resets and the banks of errors: pmfw_if/smu_v13_0_6_*.h."""

    RESET, I2C, METRICS, TABLE_HIGH, TABLE_LOW = 0x3, 0x7, 0x9, 0xD, 0xE
    CLOCK_LEVEL, SET_POWER_CAP, GET_POWER_CAP = 0x17, 0x18, 0x19
    # Versions, features, the clocks' ranges and the limits of temperature.
    FIXED = {0x2: 0x557900, 0x4: 0x8042024, 0x8: 0xD, 0xB: 0xFFFFFFFF, 0xC: 0xFFFFFFFF,
             0x15: 500, 0x16: 2100, 0x32: 500, 0x33: 2100, 0x35: 100, 0x38: 110}

    def __init__(self, gpu):
        self.gpu, self.space = gpu, gpu.space
        self.eeprom = defaultdict(int, {(chip, n): byte for chip, data in tables.eeprom().items()
                                        for n, byte in enumerate(data)})
        self.power_on()

    def power_on(self):
        self.banks, self.dump = {UNCORRECTED_BANKS: [], CORRECTED_BANKS: []}, []
        self.table, self.temperature, self.power_cap = [0, 0], 42, 750

    def add_errors(self, kind, count):
        """In HBM. The bank's registers are numbered as in amdgpu_mca.h."""
        self.banks[UNCORRECTED_BANKS if kind == "uncorrectable" else CORRECTED_BANKS].append({
            1: 1 << 63 | MCA_STATUS[kind], 2: 0x100000, 3: count << 32,
            5: 0x96 << 32 | self.gpu.index << 44 | 0x90F00})

    def answer(self, message, argument):
        table = self.table[0] << 32 | self.table[1]
        if message in (self.TABLE_HIGH, self.TABLE_LOW):
            self.table[message - self.TABLE_HIGH] = argument
        elif message == self.RESET:
            self.gpu.restart()
        elif message == self.I2C:
            self.space.store(table, self.use_eeprom(bytearray(self.space.load(table, 52))))
        elif message == self.METRICS:
            self.space.store(table, self.metrics())
        elif message == self.CLOCK_LEVEL:
            return 3 if argument & 0xFF == 0xFF else 900 + 100 * (argument & 0xFF)
        elif message == self.SET_POWER_CAP:
            self.power_cap = argument
        elif message == self.GET_POWER_CAP:
            return self.power_cap
        elif message in self.banks:  # How many? The message after each reads them.
            self.dump, self.banks[message] = self.banks[message], []
            return len(self.dump)
        elif message - 1 in self.banks:
            value = self.dump[argument >> 16].get((argument & 0xFFFF) // 8, 0)
            return value >> 8 * (argument & 4) & 0xFFFFFFFF
        return self.FIXED.get(message, 0)

    def use_eeprom(self, request):
        """Two bytes of address, and then data."""
        for n in range(2, request[3]):
            cell = request[2], (request[4] << 8 | request[6]) + n - 2
            if request[5 + 2 * n] & 4:
                self.eeprom[cell] = request[4 + 2 * n]
            request[4 + 2 * n] = self.eeprom[cell]
        return request

    def metrics(self):
        """MetricsTableX_t, most of whose numbers have ten bits after the point."""
        table, now = bytearray(2008), time.monotonic_ns()
        for offset, values in [(4, [self.temperature, 40, 36]), (40, [self.power_cap, 750, 140]),
                               (104, [2100, 1300, 900] + [30] * 16), (1020, [2100, 500]),
                               (1028, [900, 1100, 1200, 1300] * 6), (1132, [16, 32]),
                               (1304, [5300]), (1372, [132] * 8)]:
            struct.pack_into(f"<{len(values)}I", table, offset, *[v << 10 for v in values])
        struct.pack_into("<I", table, 0, now // 10**6 & 0xFFFFFFFF)
        struct.pack_into("<2Q", table, 52, now // 10, now // 100)
        struct.pack_into("<Q", table, 1404, 0xA1B2C3D4E5F60000 + self.gpu.index)
        struct.pack_into("<2I", table, 1904, 5, 16)
        return table
