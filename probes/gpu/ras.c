/* The driver's error counts and retired pages. Reading does not lower what the next reader sees. */
#include "probes/probe.h"
#include "probes/sysfs.h"

#define BAD_PAGES_MAX_BYTES MIB

/* Newer drivers have aca_BLOCK in place of BLOCK_err_count. A block with both files counts once. */
static struct ras_block *find_block(struct gpu_ras_facts *ras, const char *file) {
    char name[sizeof(ras->blocks[0].name)];

    if (after_prefix(file, "aca_"))
        COPY_STRING(name, file + strlen("aca_"));
    else if (ends_with(file, "_err_count"))
        PRINT_STRING(name, "%.*s", (int)(strlen(file) - strlen("_err_count")), file);
    else
        return NULL;

    FOR_EACH(block, ras->blocks, ras->n_blocks)
        if (streq(block->name, name))
            return block;
    if (ras->n_blocks == ELEMENTSOF(ras->blocks))
        return NULL;
    COPY_STRING(ras->blocks[ras->n_blocks].name, name);
    return &ras->blocks[ras->n_blocks++];
}

static int read_block(const char *address, const char *file, struct ras_block *block) {
    uint64_t uncorrectable, corrected, deferred = 0;
    char counts[256];
    int r = sysfs_read(counts, sizeof(counts), PCI_DEVICES "/%s/ras/%s", address, file);

    if (r < 0)
        return r;
    /* During a recovery the read succeeds, with a notice in place of the numbers. */
    if (strstr(counts, "inaccessible"))
        return -EBUSY;
    if (properties_get(counts, "ue:", &uncorrectable) < 0 ||
        properties_get(counts, "ce:", &corrected) < 0)
        return -EBADMSG;
    properties_get(counts, "de:", &deferred);
    block->counted = true;
    block->uncorrectable = MAX(block->uncorrectable, uncorrectable);
    block->corrected = MAX(block->corrected, corrected);
    block->deferred = MAX(block->deferred, deferred);
    return 0;
}

static int read_bad_pages(const char *address, struct gpu_ras_facts *ras) {
    _cleanup_free_ char *list = must(malloc(BAD_PAGES_MAX_BYTES + 1));
    int length = sysfs_read_bytes(list, BAD_PAGES_MAX_BYTES,
                                  PCI_DEVICES "/%s/ras/gpu_vram_bad_pages", address);

    if (length < 0)
        return length == -ENOENT ? 0 : length;
    list[length] = '\0';
    for (char *rest = list, *line; (line = strsep(&rest, "\n"));) {
        ras->n_retired += ends_with(line, ": R");
        ras->n_pending += ends_with(line, ": P");
        ras->n_unretirable += ends_with(line, ": F");
    }
    return 0;
}

/* With a bad EEPROM, each query of the bad pages floods the kernel's log. */
static bool has_bad_eeprom(const struct subject *subject) {
    FOR_EACH(event, subject->world->kernel.events, subject->world->kernel.count)
        if (streq(event->address, subject->gpu->address) && event->count >= KERNEL_REPEATS_MIN &&
            strstr(event->line, "EEPROM"))
            return true;
    return false;
}

static int compare_blocks(const void *a, const void *b) {
    return strcmp(((const struct ras_block *)a)->name, ((const struct ras_block *)b)->name);
}

static int observe(const struct subject *subject, void *facts) {
    const char *address = subject->gpu->address;
    _cleanup_closedir_ DIR *files = NULL;
    struct gpu_ras_facts *ras = facts;
    ras->asleep = gpu_is_asleep(address);
    int r = ras->asleep ? -ENOENT : sysfs_open_directory(&files, PCI_DEVICES "/%s/ras", address);

    if (r < 0)
        return r == -ENOENT ? 0 : r;
    for (const char *file; (file = directory_next(files));) {
        struct ras_block *block = find_block(ras, file);

        r = block ? read_block(address, file, block) : 0;
        if (r < 0)
            mishap_record(&ras->mishap, r);
    }
    qsort(ras->blocks, ras->n_blocks, sizeof(ras->blocks[0]), compare_blocks);
    ras->pages_unread = has_bad_eeprom(subject);
    r = ras->pages_unread ? 0 : read_bad_pages(address, ras);
    if (r < 0)
        mishap_record(&ras->mishap, r);
    return 0;
}

const struct probe probe_gpu_ras = {
    .name = "gpu-ras",
    .per = PER_GPU,
    .rounds = 3,
    .touches_gpu = true,
    .observe = observe,
};
