#include "gpu-test/code.h"

#include "common/text.h"

#define EMBED(arch)                                                                    \
    __asm__(".pushsection .rodata\n.balign 64\n" #arch "_start:\n"                     \
            ".incbin \"gpu-test/code/" #arch ".hsaco\"\n" #arch "_end:\n.popsection"); \
    __attribute__((visibility("hidden"))) extern const char arch##_start[], arch##_end[];
#define ROW(arch) {#arch, arch##_start, arch##_end},
#define ARCHES(EACH) EACH(gfx908) EACH(gfx90a) EACH(gfx942) EACH(gfx950)

ARCHES(EMBED)

const struct code *code_find(const char *arch) {
    static const struct code codes[] = {ARCHES(ROW)};

    FOR_EACH(code, codes, ELEMENTSOF(codes))
        if (streq(code->arch, arch))
            return code;
    return NULL;
}
