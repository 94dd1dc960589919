/* Decodes the gpu_metrics table, versions 1.3 to 1.9. No version extends another, so each has its
 * own offsets. */
#pragma once

#include "common/macro.h"

#define XGMI_LINKS_MAX 8
/* A field that this version, or this part, does not have. */
#define METRIC_ABSENT UINT64_MAX

enum metric {
    METRIC_EDGE_CELSIUS,
    METRIC_HOTSPOT_CELSIUS,
    METRIC_MEMORY_CELSIUS,
    METRIC_WATTS,
    METRIC_BUSY_PERCENT,
    METRIC_CLOCK_MHZ,
    METRIC_THROTTLE_BITS,
    METRIC_TICKS, /* the next four count the ticks that were throttled */
    METRIC_PROCHOT_TICKS,
    METRIC_SOCKET_HOT_TICKS,
    METRIC_REGULATOR_HOT_TICKS,
    METRIC_MEMORY_HOT_TICKS,
    METRIC_LINK_LANES,
    METRIC_LINK_DECI_GTS,
    METRIC_REPLAYS,
    METRIC_FIRMWARE_TIME,
    METRIC_XGMI_STATUS, /* the first of XGMI_LINKS_MAX: 1 is up, 0 down, and anything else unused */
    METRIC_COUNT = METRIC_XGMI_STATUS + XGMI_LINKS_MAX,
};

struct metrics {
    uint8_t format, revision;
    uint64_t values[METRIC_COUNT];
};

/* -EPROTONOSUPPORT for a version that we do not know, such as an APU's; -EBADMSG for a table that
 * is cut short. Either way, every value is then absent. */
int metrics_decode(const uint8_t *table, size_t size, struct metrics *ret);
