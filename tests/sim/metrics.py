"""Builds gpu_metrics tables from the order and types of their fields, and not from offsets."""

import struct

# Each field is NAME:TYPE in the kernel's order; those that no test sets have no name.
HEAD = "hotspot:H mem:H :H power:H busy:H :H "
LINK = ":I lanes:H speed:H :H :H :I :I :Q :Q :Q replays:Q :Q "
TAIL = "firmware_time:Q gfxclk:8H :4H :4H :4H :H :H"
RESIDENCY = ":Q :Q ticks:I prochot:I ppt:I socket_hot:I vr_hot:I hbm_hot:I "
LAYOUTS = {
    3: "edge:H hotspot:H mem:H :3H busy:H :2H power:H :Q :Q :7H gfxclk:H :6H :I :H lanes:H speed:H "
       ":H :2I :4H firmware_time:Q :4H throttle:Q",
    4: HEAD + ":4H :Q :Q :I " + LINK + ":8Q :8Q " + TAIL,
    5: HEAD + ":4H :32H :Q :Q :I " + LINK + ":2I :8Q :8Q " + TAIL,
    6: HEAD + RESIDENCY + LINK + ":2I :8Q :8Q " + TAIL,
    7: HEAD + ":Q " + RESIDENCY + LINK + ":2I :8Q :8Q xgmi:8H :4H " + TAIL,
}
LAYOUTS[8] = LAYOUTS[7]
SIZES = {3: 120, 4: 288, 5: 360, 6: 1664, 7: 2208, 8: 3872}
# Version 1.9 has these as records, with ids from 0.
RECORDS = (HEAD + ":Q " + RESIDENCY + LINK + ":I :I :8Q :8Q xgmi:8H " + TAIL).split()[:38]


def pack(field, values):
    name, kind = field.split(":")
    count, width = int(kind[:-1] or 1), struct.calcsize(kind[-1])
    given = values.get(name, 256**width - 1)
    return struct.pack("<" + kind, *(given if isinstance(given, list) else [given] * count)), width


def build(revision, wide_ticks=False, **values):
    if revision == 9:
        return build_records(wide_ticks, values)
    table = struct.pack("<HBB", SIZES[revision], 1, revision)
    for field in LAYOUTS[revision].split():
        data, width = pack(field, values)
        table += b"\xff" * (-len(table) % width) + data
    return table.ljust(SIZES[revision], b"\xff")


def build_records(wide_ticks, values):
    body = b""
    for number, field in enumerate(RECORDS):
        data, width = pack("ticks:Q" if field == "ticks:I" and wide_ticks else field, values)
        kind = {2: 2, 4: 4, 8: 6}[width]
        body += struct.pack("<Q", len(data) // width | number << 10 | kind << 20) + data
    return struct.pack("<HBBi", 8 + len(body), 1, 9, len(RECORDS)) + body
