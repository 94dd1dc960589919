#include "probes/host/kernel-lines.h"

#include <ctype.h>
#include <stdlib.h>

#include "common/pattern.h"
#include "common/quantity.h"

/* No count of pages or KiB is this large, and the bound keeps sums from overflowing. */
#define AMOUNT_MAX BIT(40)

static uint64_t number_after(const char *text, const char *key) {
    const char *at = strstr(text, key);

    return at ? MIN(strtoull(at + strlen(key), NULL, 10), AMOUNT_MAX) : 0;
}

static void copy_until(char *target, size_t size, const char *text, const char *ends) {
    copy_string(target, MIN(strcspn(text, ends) + 1, size), text);
}

static void copy_value(char target[static CGROUP_PATH_SIZE], const char *text, const char *key) {
    const char *at = strstr(text, key);

    copy_until(target, CGROUP_PATH_SIZE, at ? at + strlen(key) : "", ",");
}

/* A row begins "[PID] UID TGID TOTAL_VM RSS". The later columns depend on the kernel's release. */
static void take_row(struct oom_report *report, const char *row) {
    char *rest;
    struct oom_task task = {.pid = (int)(strtoul(row + 1, &rest, 10) & INT32_MAX)};
    struct oom_task *smallest = report->tasks;

    if (task.pid == 0 || *rest++ != ']')
        return;
    for (int column = 0; column < 4; column++) {
        uint64_t number = strtoull(rest, &rest, 10);

        task.pages = MIN(number, AMOUNT_MAX);
    }
    if (report->n_tasks < OOM_TASKS_MAX) {
        report->tasks[report->n_tasks++] = task;
        return;
    }
    FOR_EACH(each, report->tasks, report->n_tasks)
        if (each->pages < smallest->pages)
            smallest = each;
    if (task.pages > smallest->pages)
        *smallest = task;
}

/* A process chooses its own name, so the pid is taken from the end of the line. */
static void take_summary(struct oom_report *report, const char *summary) {
    _cleanup_free_ char *head = xstrdup(summary);
    char *name = strstr(head, ",task=");

    if (name)
        *name = '\0';
    copy_value(report->limit, head, ",oom_memcg=");
    copy_value(report->cgroup, head, ",task_memcg=");
    for (const char *at = summary; (at = strstr(at, ",pid=")); at++)
        report->pid = (int)(number_after(at, ",pid=") & INT32_MAX);
}

/* `text` is like "12 (name) total-vm:9kB, anon-rss:5kB, file-rss:0kB, shmem-rss:0kB, ...". */
static bool take_kill(struct oom_report *report, const char *text, bool is_of_node,
                      struct memory_kill *ret) {
    const char *name = pattern_match(text, "# ("), *figures = strrchr(text, ')');

    if (!name || !figures)
        return false;
    *ret = (struct memory_kill){.pid = (int)(strtoul(text, NULL, 10) & INT32_MAX),
                                .is_of_node = is_of_node,
                                .n_holders = 1};
    copy_string(ret->name, MIN((size_t)(figures - name) + 1, sizeof(ret->name)), name);
    ret->holders[0].bytes =
        KIB * (number_after(figures, "anon-rss:") + number_after(figures, "file-rss:") +
               number_after(figures, "shmem-rss:"));
    /* What has been gathered may be left from a report whose end was lost. */
    if (report->pid != ret->pid)
        *report = (struct oom_report){0};
    COPY_STRING(ret->limit, report->limit);
    COPY_STRING(ret->holders[0].cgroup, report->cgroup);
    return true;
}

/* Each opening is longer than a process's name, with which some other lines begin. */
bool oom_report_take(struct oom_report *report, const char *message, struct memory_kill *ret) {
    const char *rest;

    if ((rest = after_prefix(message, "Memory cgroup out of memory: Killed process ")))
        return take_kill(report, rest, false, ret);
    if ((rest = after_prefix(message, "Out of memory: Killed process ")) ||
        (rest = after_prefix(message, "Out of memory (oom_kill_allocating_task): Killed process ")))
        return take_kill(report, rest, true, ret);
    if (after_prefix(message, "Tasks state (memory values in pages)"))
        *report = (struct oom_report){0};
    else if (after_prefix(message, "oom-kill:constraint="))
        take_summary(report, message);
    else if (*message == '[')
        take_row(report, message);
    return false;
}

bool disk_error_parse(const char *message, char *device, size_t size) {
    /* The device's name follows `before`. If `after` is set, that must follow the name. */
    static const struct {
        const char *before, *after;
    } wordings[] = {
        {.before = "I/O error, dev "},
        {.before = "critical * error, dev "},
        {.before = "critical space allocation error, dev "},
        {.before = "timeout error, dev "},
        {.before = "device offline error, dev "},
        {.before = "Buffer I/O error on dev "},
        {.before = "EXT4-fs error (device "},
        {.before = "BTRFS error (device "},
        {.before = "XFS (", .after = "): * I/O error"},
        {.before = "XFS (", .after = "): Metadata corruption detected"},
        {.before = "XFS (", .after = "): Corruption "},
    };
    /* Jobs mount images of their own, and an empty virtual drive fails whenever it is scanned. */
    static const char *const unimportant[] = {"loop#", "nbd#", "sr#", "fd#"};

    message = after_prefix(message, "blk_update_request: ") ?: message;
    FOR_EACH(wording, wordings, ELEMENTSOF(wordings)) {
        const char *name = pattern_match(message, wording->before);

        if (!name || (wording->after && !pattern_match(name + strcspn(name, ")"), wording->after)))
            continue;
        /* Some lines begin with the name of a process, which has just room for the first wording.
         * What the kernel puts after such a name is no device's name. */
        if (!islower((unsigned char)*name))
            return false;
        FOR_EACH(pattern, unimportant, ELEMENTSOF(unimportant))
            if (pattern_match(name, *pattern))
                return false;
        copy_until(device, size, name, ",) ");
        return true;
    }
    return false;
}
