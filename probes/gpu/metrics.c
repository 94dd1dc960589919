#include "probes/gpu/metrics.h"

#include <string.h>

#define HEADER_SIZE 4
#define FIRST_REVISION 3
#define SELF_DESCRIBED_REVISION 9
#define NO_ID 0xffff

/* From the kernel's kgd_pp_interface.h. An offset of 0 means that the version lacks the field. */
static const uint16_t sizes[] = {120, 288, 360, 1664, 2208, 3872};

/* clang-format off */
static const struct field {
    uint8_t width;
    uint16_t offsets[5]; /* in 1.3, 1.4, 1.5, 1.6, and 1.7 with 1.8 */
    uint16_t id;         /* in 1.9 */
} fields[METRIC_XGMI_STATUS + 1] = {
    [METRIC_EDGE_CELSIUS]        = {2, {  4,   0,   0,   0,   0}, NO_ID},
    [METRIC_HOTSPOT_CELSIUS]     = {2, {  6,   4,   4,   4,   4},  0},
    [METRIC_MEMORY_CELSIUS]      = {2, {  8,   6,   6,   6,   6},  1},
    [METRIC_WATTS]               = {2, { 22,  10,  10,  10,  10},  3},
    [METRIC_BUSY_PERCENT]        = {2, { 16,  12,  12,  12,  12},  4},
    [METRIC_CLOCK_MHZ]           = {2, { 54, 240, 312, 264, 296}, 33},
    [METRIC_THROTTLE_BITS]       = {8, {112,   0,   0,   0,   0}, NO_ID},
    [METRIC_TICKS]               = {4, {  0,   0,   0,  32,  40},  9},
    [METRIC_PROCHOT_TICKS]       = {4, {  0,   0,   0,  36,  44}, 10},
    [METRIC_SOCKET_HOT_TICKS]    = {4, {  0,   0,   0,  44,  52}, 12},
    [METRIC_REGULATOR_HOT_TICKS] = {4, {  0,   0,   0,  48,  56}, 13},
    [METRIC_MEMORY_HOT_TICKS]    = {4, {  0,   0,   0,  52,  60}, 14},
    [METRIC_LINK_LANES]          = {2, { 74,  48, 112,  60,  68}, 16},
    [METRIC_LINK_DECI_GTS]       = {2, { 76,  50, 114,  62,  70}, 17},
    [METRIC_REPLAYS]             = {8, {  0,  88, 152, 104, 112}, 25},
    [METRIC_FIRMWARE_TIME]       = {8, { 96, 232, 304, 256, 288}, 32},
    [METRIC_XGMI_STATUS]         = {2, {  0,   0,   0,   0, 264}, 31},
};
/* clang-format on */

static uint64_t read_little_endian(const uint8_t *bytes, size_t width) {
    uint64_t value = 0;

    while (width-- > 0)
        value = value << 8 | bytes[width];
    return value;
}

/* The driver fills the table with ones first, so those mean "not available". */
static void take_values(enum metric metric, const uint8_t *bytes, size_t width, size_t count,
                        struct metrics *metrics) {
    static const uint8_t all_ones[] = {0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff};
    for (size_t i = 0; i < MIN(count, metric == METRIC_XGMI_STATUS ? XGMI_LINKS_MAX : 1); i++) {
        uint64_t value = read_little_endian(bytes + i * width, width);

        metrics->values[metric + i] =
            value == read_little_endian(all_ones, width) ? METRIC_ABSENT : value;
    }
}

/* Packed records, each with its own id, type and count. Widths have changed within this version. */
static int decode_records(const uint8_t *table, size_t size, struct metrics *metrics) {
    size_t at = HEADER_SIZE + sizeof(uint32_t);

    if (size < at)
        return -EBADMSG;
    for (uint64_t left = read_little_endian(table + HEADER_SIZE, sizeof(uint32_t)); left > 0;
         left--) {
        if (size - at < sizeof(uint64_t))
            return -EBADMSG;

        uint64_t descriptor = read_little_endian(table + at, sizeof(uint64_t));
        size_t count = descriptor & 0x3ff, id = (descriptor >> 10) & 0x3ff,
               type = (descriptor >> 20) & 0xf;
        size_t width = (size_t)1 << (type / 2);
        at += sizeof(uint64_t);
        if (width > sizeof(uint64_t) || size - at < count * width)
            return -EBADMSG;
        for (enum metric metric = 0; metric < ELEMENTSOF(fields); metric++)
            if (fields[metric].id == id)
                take_values(metric, table + at, width, count, metrics);
        at += count * width;
    }
    return 0;
}

static int decode(const uint8_t *table, size_t size, struct metrics *metrics) {
    if (size < HEADER_SIZE)
        return -EBADMSG;

    size_t stated_size = read_little_endian(table, sizeof(uint16_t));
    metrics->format = table[2];
    metrics->revision = table[3];
    if (metrics->format != 1 || metrics->revision < FIRST_REVISION ||
        metrics->revision > SELF_DESCRIBED_REVISION)
        return -EPROTONOSUPPORT;
    if (metrics->revision == SELF_DESCRIBED_REVISION)
        return decode_records(table, size, metrics);
    if (stated_size != sizes[metrics->revision - FIRST_REVISION])
        return -EPROTONOSUPPORT;
    if (size < stated_size)
        return -EBADMSG;

    size_t layout =
        MIN((size_t)metrics->revision - FIRST_REVISION, ELEMENTSOF(fields[0].offsets) - 1);
    for (enum metric metric = 0; metric < ELEMENTSOF(fields); metric++)
        if (fields[metric].offsets[layout])
            take_values(metric, table + fields[metric].offsets[layout], fields[metric].width,
                        XGMI_LINKS_MAX, metrics);
    return 0;
}

int metrics_decode(const uint8_t *table, size_t size, struct metrics *ret) {
    memset(ret->values, 0xff, sizeof(ret->values));

    int r = decode(table, size, ret);
    if (r < 0)
        memset(ret->values, 0xff, sizeof(ret->values));
    return r;
}
