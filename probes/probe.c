#include "probes/probe.h"

#define PROBE_ROW(symbol, facts) {&probe_##symbol, sizeof(struct facts)},
static const struct {
    const struct probe *probe;
    size_t facts_size;
} table[] = {PROBE_LIST(PROBE_ROW)};

const struct probe *probe_get(enum probe_id id) {
    return table[id].probe;
}

size_t probe_facts_size(enum probe_id id) {
    return table[id].facts_size;
}

uint64_t probe_timeout_usec(const struct probe *probe, const struct settings *settings) {
    if (probe->timeout_usec)
        return probe->timeout_usec(settings);
    return settings->daemon.probe_timeout_usec * (probe->rounds ? 2 : 1);
}
