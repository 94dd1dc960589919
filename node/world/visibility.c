#include "node/world/visibility.h"

#include <inttypes.h>

#include "common/quantity.h"

static struct short_text uuid_of(const struct kfd_node *node) {
    struct short_text uuid = {"GPU-XX"};

    if (node->unique_id)
        PRINT_STRING(uuid.string, "GPU-%016" PRIx64, node->unique_id);
    return uuid;
}

/* ROCr takes an index in any base that strtol() knows, or the start of exactly one UUID. */
static long find_rocr(char *entry, const struct topology *topology,
                      const struct selection *selection) {
    char *end;

    entry = trim(entry);
    if (strncasecmp(entry, "GPU-", 4) != 0) {
        long index = strtol(entry, &end, 0);
        return *entry && !*end ? index : -1;
    }

    long found = -1;
    for (size_t i = 0; i < selection->count && strlen(entry) > 4; i++) {
        const struct kfd_node *node = &topology->nodes[selection->nodes[i]];

        if (!node->unique_id || strncasecmp(uuid_of(node).string, entry, strlen(entry)) != 0)
            continue;
        if (found >= 0)
            return -1;
        found = (long)i;
    }
    return found;
}

/* HIP takes a plain decimal index, or any part of a UUID, where the first match wins. */
static long find_hip(char *entry, const struct topology *topology,
                     const struct selection *selection) {
    uint64_t index;

    for (size_t i = 0; strstr(entry, "GPU-") && i < selection->count; i++)
        if (strstr(uuid_of(&topology->nodes[selection->nodes[i]]).string, entry))
            return (long)i;
    if (parse_u64(entry, 10, &index) < 0 || (entry[0] == '0' && entry[1]) || index > KFD_NODES_MAX)
        return -1;
    return (long)index;
}

static bool apply(const char *value,
                  long (*find)(char *, const struct topology *, const struct selection *),
                  bool repeat_ends_list, const struct topology *topology,
                  struct selection *selection, char bad_entry[static ENTRY_SIZE]) {
    _cleanup_free_ char *copy = xstrdup(value);
    struct selection narrowed = {0};
    bool whole = true;

    /* A final comma does no harm. */
    for (char *rest = copy, *entry; (entry = strsep(&rest, ",")) && (rest || *entry);) {
        long index = find(entry, topology, selection);
        bool exists = index >= 0 && (size_t)index < selection->count;

        if (exists && !selection_has(&narrowed, selection->nodes[index])) {
            narrowed.nodes[narrowed.count++] = selection->nodes[index];
            continue;
        }
        whole = false;
        copy_string(bad_entry, ENTRY_SIZE, entry);
        if (!exists || repeat_ends_list)
            break;
    }
    *selection = narrowed;
    return whole;
}

bool visibility_apply_rocr(const char *value, const struct topology *topology,
                           struct selection *selection, char bad_entry[static ENTRY_SIZE]) {
    return apply(value, find_rocr, true, topology, selection, bad_entry);
}

bool visibility_apply_hip(const char *value, const struct topology *topology,
                          struct selection *selection, char bad_entry[static ENTRY_SIZE]) {
    return apply(value, find_hip, false, topology, selection, bad_entry);
}
