#include "config/gpu-list.h"

int pci_address_parse(const char *string, char ret[static PCI_ADDRESS_SIZE]) {
    uint64_t domain = 0, bus, device, function;
    char copy[PCI_ADDRESS_SIZE], *rest = copy;

    if (!COPY_STRING(copy, string))
        return -EINVAL;
    if (strchr(copy, ':') != strrchr(copy, ':') && parse_u64(strsep(&rest, ":"), 16, &domain) < 0)
        return -EINVAL;
    if (parse_u64(strsep(&rest, ":"), 16, &bus) < 0 || !rest ||
        parse_u64(strsep(&rest, "."), 16, &device) < 0 || !rest ||
        parse_u64(rest, 16, &function) < 0)
        return -EINVAL;
    if (domain > UINT32_MAX || bus > 0xff || device > 0x1f || function > 7)
        return -EINVAL;
    print_string(ret, PCI_ADDRESS_SIZE, "%04x:%02x:%02x.%x", (unsigned)domain, (unsigned)bus,
                 (unsigned)device, (unsigned)function);
    return 0;
}

static int add(struct gpu_list *list, const struct gpu_reference *reference) {
    if (list->count == GPU_LIST_MAX)
        return -E2BIG;
    list->items[list->count++] = *reference;
    return 0;
}

static int add_word(struct gpu_list *list, char *word) {
    struct gpu_reference reference = {.kind = GPU_BY_ADDRESS};
    uint64_t first, last;

    if (strchr(word, ':'))
        return pci_address_parse(word, reference.address) < 0 ? -EINVAL : add(list, &reference);

    const char *minor = after_prefix(word, "renderD") ?: after_prefix(word, "/dev/dri/renderD");
    if (minor) {
        if (parse_u64(minor, 10, &first) < 0 || first > UINT16_MAX)
            return -EINVAL;
        return add(list, &(struct gpu_reference){.kind = GPU_BY_MINOR, .number = (unsigned)first});
    }

    const char *from = strsep(&word, "-");
    if (parse_u64(from, 10, &first) < 0 || parse_u64(word ? word : from, 10, &last) < 0 ||
        first > last || last >= GPU_LIST_MAX)
        return -EINVAL;
    for (uint64_t index = first; index <= last; index++)
        if (add(list, &(struct gpu_reference){.kind = GPU_BY_INDEX, .number = (unsigned)index}) < 0)
            return -E2BIG;
    return 0;
}

int gpu_list_parse(const char *value, struct gpu_list *ret) {
    _cleanup_free_ char *copy = xstrdup(value);

    ret->count = 0;
    for (char *rest = copy, *word; (word = strsep(&rest, ", \t"));) {
        int r = *word ? add_word(ret, word) : 0;
        if (r < 0)
            return r;
    }
    return ret->count > 0 ? 0 : -EINVAL;
}
