"""The copy engines' packets, for the kernel and for processes: vega10_sdma_pkt_open.h."""

import struct

from driver.model import interrupts
from driver.model.memory import wide

NOP, COPY, WRITE, INDIRECT, FENCE, TRAP, POLL, CONDITION, ATOMIC, FILL, PAGES, TIME, REGISTER = (
    0, 1, 2, 4, 5, 6, 8, 9, 10, 11, 12, 13, 14)
LENGTHS = {COPY: 7, INDIRECT: 6, FENCE: 4, TRAP: 2, POLL: 6, CONDITION: 5, ATOMIC: 8, FILL: 5,
           PAGES: 10, TIME: 3, REGISTER: 3}


def length(words, at):
    operation = words[at] & 0xFF
    if operation == NOP:
        return 1 + (words[at] >> 16 & 0x3FFF)
    return 5 + words[at + 3] if operation == WRITE else LENGTHS[operation]


def run(space, engine, words, **owner):
    """Returns how many words were done: not all, if a packet waits. A process's queue has an
    `owner`, which marks its interrupts."""
    at = 0
    while at < len(words):
        end = at + length(words, at)
        header, *p = words[at:end]
        operation = header & 0xFF
        if operation == COPY:
            space.store(wide(p, 4), space.load(wide(p, 2), (p[0] & 0x3FFFFFFF) + 1))
        elif operation == WRITE:
            space.put(wide(p), *p[3:])
        elif operation == INDIRECT and not header >> 16 & 15:
            run(space, engine, space.words(wide(p), p[2]))
        elif operation == FENCE:
            space.put(wide(p), p[2])
        elif operation == TRAP:
            interrupts.copy_trap(space.gpu, engine, data=p[0], **owner)
        elif operation == POLL and owner and header >> 31:
            if space.words(wide(p), 1)[0] & p[3] != p[2]:
                break
        elif operation == ATOMIC:
            space.put_wide(wide(p), space.get_wide(wide(p)) + wide(p, 2))
        elif operation == FILL:
            space.fill(wide(p), p[3] + 1, p[2])
        elif operation == PAGES:
            entries = [wide(p, 2) | wide(p, 4) + n * p[6] for n in range(p[8] + 1)]
            space.store(wide(p), struct.pack(f"<{len(entries)}Q", *entries))
        elif operation == TIME:
            space.put_wide(wide(p), interrupts.ticks())
        at = end
    return at
