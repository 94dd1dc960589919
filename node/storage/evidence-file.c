#include "node/storage/evidence-file.h"

#include <inttypes.h>

#include "common/unicode.h"
#include "probes/gpu/kernel-lines.h"
#include "probes/probe.h"
#include "probes/sysfs.h"

#define FILES_MAX 32
/* Of a longer log, the first and the last half of this are kept: the cause, and the present. */
#define LOG_MAX_BYTES (512 * KIB)
/* This holds over a thousand pages, where the driver gives a GPU up after a few hundred. */
#define BAD_PAGES_MAX_BYTES (32 * KIB)
/* The kernel refuses a read into a buffer that is smaller than its longest record. */
#define KERNEL_RECORD_SIZE 8192
/* The reading ends even if the kernel logs faster than we read. */
#define LOG_READ_MAX_BYTES (64 * MIB)

void evidence_name(uint64_t wall_usec, char ret[static EVIDENCE_NAME_SIZE]) {
    time_t seconds = (time_t)(wall_usec / USEC_PER_SEC);
    char date[24];
    struct tm parts;

    strftime(date, sizeof(date), "%Y%m%dT%H%M%S", gmtime_r(&seconds, &parts));
    print_string(ret, EVIDENCE_NAME_SIZE, "%s.%06" PRIu64 "Z.txt", date, wall_usec % USEC_PER_SEC);
}

/* The temporary file of a child that was killed counts too, so that it goes in its turn. */
static int is_evidence(const struct dirent *entry) {
    return strstr(entry->d_name, "Z.txt") != NULL;
}

int evidence_list(const char *folder, struct dirent ***ret) {
    int count = scandir(folder, ret, is_evidence, alphasort);

    return count < 0 ? negative_errno() : count;
}

/* The file that was just written stays, even if the clock has gone back. */
static void remove_oldest(const char *folder, const char *newest) {
    _cleanup_free_ struct dirent **entries = NULL;
    int count = evidence_list(folder, &entries), n_left = count;

    for (int i = 0; i < count; i++) {
        _cleanup_free_ char *path = xasprintf("%s/%s", folder, entries[i]->d_name);

        if (n_left > FILES_MAX && !streq(entries[i]->d_name, newest) && unlink(path) >= 0)
            n_left--;
        free(entries[i]);
    }
}

static void add_kernel_line(struct text *text, uint64_t usec, const char *message) {
    _cleanup_free_ char *clean = unicode_clean(xstrdup(message));

    text_addf(text, "[%5" PRIu64 ".%06" PRIu64 "] %s\n", usec / USEC_PER_SEC, usec % USEC_PER_SEC,
              clean);
}

static int read_kernel_log(struct text *ret) {
    _cleanup_close_ int fd = sysfs_open(O_RDONLY | O_NONBLOCK, "/dev/kmsg");
    char record[KERNEL_RECORD_SIZE];

    text_add(ret, "", 0);
    while (fd >= 0 && ret->length < LOG_READ_MAX_BYTES) {
        ssize_t length = read(fd, record, sizeof(record));

        if (length > 0)
            text_add(ret, record, (size_t)length);
        else if (length == 0 || errno == EAGAIN)
            break;
        else if (errno != EPIPE) /* EPIPE only says that records were overwritten. */
            return negative_errno();
    }
    return MIN(fd, 0);
}

static bool is_pci_line_of_gpu(const struct world *world, const char *message) {
    if (!after_prefix(message, "pci ") && !after_prefix(message, "pcieport "))
        return false;
    FOR_EACH(gpu, world->gpus, world->n_gpus)
        if (strstr(message, gpu->address))
            return true;
    return false;
}

/* Takes the driver's lines, and those in which the PCI core reports errors of a GPU. The rest of
 * the log is none of a vendor's business, and has the names of jobs' containers and files. */
static void add_kernel_log(struct text *text, const struct world *world) {
    _cleanup_text_ struct text log = {0}, lines = {0};
    struct kernel_report report = {0};
    int r = read_kernel_log(&log);

    for (char *rest = log.data, *line; (line = strsep(&rest, "\n"));) {
        bool was_drivers = report.is_drivers;
        struct kernel_record record;

        if (kernel_record_parse(line, &report, &record) < 0)
            continue;
        if (report.is_drivers && !was_drivers)
            add_kernel_line(&lines, report.heading.first_usec, report.heading.line);

        const char *message = strchr(line, ';') + 1;
        if (record.is_drivers || is_pci_line_of_gpu(world, message))
            add_kernel_line(&lines, record.event.first_usec, message);
    }

    text_addf(text, "\n== The kernel's lines\n");
    if (r < 0)
        text_addf(text, "cannot be read: %s\n", error_text(r));
    if (lines.length <= LOG_MAX_BYTES) {
        text_addf(text, "%s", text_string(&lines));
        return;
    }
    const char *gap = strchr(lines.data + LOG_MAX_BYTES / 2, '\n'),
               *tail = strchr(lines.data + lines.length - LOG_MAX_BYTES / 2, '\n');
    text_addf(text, "%.*s\n(%s left out)%s", (int)(gap - lines.data), lines.data,
              BYTES((uint64_t)(tail - gap)), tail);
}

/* A flood may have pushed the first line of a fault out of the kernel's buffer by now. */
static void add_noted_events(struct text *text, const struct kernel_history *history) {
    text_addf(text,
              "\n== The driver's errors as they were first logged, and how often they came\n");
    FOR_EACH(event, history->events, history->count) {
        _cleanup_free_ char *line =
            xasprintf("%s %s (%" PRIu64 ")", event->address, event->line, event->count);

        add_kernel_line(text, event->first_usec, line);
    }
}

static void add_counts(struct text *text, const struct gpu_ras_facts *ras) {
    FOR_EACH(block, ras->blocks, ras->n_blocks)
        if (block->counted)
            text_addf(text,
                      "%s: %" PRIu64 " uncorrectable, %" PRIu64 " deferred, %" PRIu64
                      " corrected\n",
                      block->name, block->uncorrectable, block->deferred, block->corrected);
    if (ras->mishap.error)
        text_addf(text, "%s: %s\n", ras->mishap.path, error_text(ras->mishap.error));
    else if (ras->asleep || ras->n_blocks == 0)
        text_addf(text, "no counts: %s\n", ras->asleep ? "the GPU is asleep" : "the GPU has none");
    else if (!ras->pages_unread)
        text_addf(text, "bad pages: %zu retired, %zu pending, %zu that could not be retired\n",
                  ras->n_retired, ras->n_pending, ras->n_unretirable);
}

static void add_known_of_gpu(struct text *text, const struct world *world, const struct gpu *gpu) {
    const struct sample *ras = gpu->samples[PROBE_gpu_ras], *setup = gpu->samples[PROBE_gpu_setup];
    const struct gpu_setup_facts *facts = setup ? setup->last_facts : NULL;
    const struct gpu_stay *stay = stays_current(&world->stays, gpu->address);
    _cleanup_free_ char *identity =
        identity_describe(stay ? &stay->identity : &(struct gpu_identity){0});

    text_addf(text, "\n== GPU %s, as last sampled\n%s, %s\n", gpu->address,
              gpu_product(gpu->device_id).string, identity);
    for (size_t part = 0; facts && part < FIRMWARE_PARTS; part++)
        if (*facts->firmware[part])
            text_addf(text, "%s: %s\n", path_basename(firmware_file(part)), facts->firmware[part]);
    if (ras && ras->last_facts)
        add_counts(text, ras->last_facts);
}

static void add_read_from_gpu(struct text *text, const struct subject *subject) {
    static const char *const labels[] = {"manufacturer", "product_name", "product_number",
                                         "fru_id"};
    _cleanup_free_ char *content = xcalloc(1, BAD_PAGES_MAX_BYTES + 1);
    const char *address = subject->gpu->address;
    struct gpu_ras_facts ras = {0};

    text_addf(text, "\n== GPU %s, as read now\n", address);
    FOR_EACH(label, labels, ELEMENTSOF(labels))
        if (sysfs_read(content, ATTRIBUTE_SIZE, PCI_DEVICES "/%s/%s", address, *label) > 0)
            text_addf(text, "%s: %s\n", *label, unicode_clean(content));

    int r = probe_gpu_ras.observe(subject, &ras);
    if (r < 0) {
        text_addf(text, "no counts: %s\n", error_text(r));
        return;
    }
    add_counts(text, &ras);
    if (ras.n_retired + ras.n_pending + ras.n_unretirable == 0)
        return;
    r = sysfs_read_bytes(content, BAD_PAGES_MAX_BYTES, PCI_DEVICES "/%s/ras/gpu_vram_bad_pages",
                         address);
    text_addf(text, "%.*s\n", MAX(r, 0), content);
}

/* Each GPU is on the disk before the next is read, since any read may never return. */
static int append_readings(const char *path, struct world *world) {
    _cleanup_close_ int fd = open(path, O_WRONLY | O_APPEND | O_CLOEXEC | O_NOFOLLOW);
    int r = fd < 0 ? negative_errno() : 0;

    FOR_EACH(gpu, world->gpus, world->n_gpus) {
        struct subject subject = subject_of_gpu(world, gpu);
        _cleanup_text_ struct text text = {0};

        if (r < 0 || gpu->has_other_use)
            continue;
        add_read_from_gpu(&text, &subject);
        r = file_write_all(fd, text.data, text.length);
        fdatasync(fd);
    }
    return r;
}

int evidence_write(const char *state_folder, struct world *world, const struct evidence_spec *spec,
                   bool *ret_is_safe) {
    _cleanup_free_ char *folder = xasprintf("%s/" EVIDENCE_FOLDER, state_folder),
                        *path = xasprintf("%s/%s", folder, spec->name),
                        *versions = versions_describe(&spec->versions);
    _cleanup_text_ struct text text = {0};
    int r = sysfs_set_root(world->sysroot);

    if (r < 0)
        return r;
    if (mkdir(folder, 0700) < 0 && errno != EEXIST)
        return negative_errno();

    text_addf(&text, "Saved by runner-health " PRODUCT_VERSION " at %s\nReason: %s\nVersions: %s\n",
              DATE(clock_usec(CLOCK_REALTIME)), spec->reason, versions);
    FOR_EACH(gpu, world->gpus, world->n_gpus)
        if (!gpu->has_other_use)
            add_known_of_gpu(&text, world, gpu);
    add_noted_events(&text, &world->kernel);
    add_kernel_log(&text, world);
    r = file_replace(path, text.data, text.length, 0600);
    if (r < 0)
        return r;
    *ret_is_safe = true;
    remove_oldest(folder, spec->name);
    return spec->asks_driver ? append_readings(path, world) : 0;
}
