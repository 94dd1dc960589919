#include "probes/gpu/kernel-lines.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <syslog.h>

#include "common/clock.h"
#include "common/macro.h"
#include "common/pattern.h"
#include "common/text.h"
#include "probes/gpu/kernel-table.h"

/* A serial console takes seconds over one trace. */
#define REPORT_USEC (30 * USEC_PER_SEC)
#define BLOCKED_WORDS " blocked for more than "

static const char *take_address(const char *text, const char *ending,
                                char address[static PCI_ADDRESS_SIZE]) {
    char word[PCI_ADDRESS_SIZE];
    const char *end = strstr(text, ending);

    if (!end || end - text >= PCI_ADDRESS_SIZE)
        return NULL;
    copy_string(word, (size_t)(end - text) + 1, text);
    return pci_address_parse(word, address) >= 0 ? end + strlen(ending) : NULL;
}

/* Strips what the driver puts before its messages. NULL if the line is not the driver's. */
static const char *strip_prefixes(const char *message, char address[static PCI_ADDRESS_SIZE]) {
    static const char *const origins[] = {"amdgpu: ", "kfd kfd: ", "[drm:* [amdgpu]] ", "[drm] "};
    static const char *const ornaments[] = {"amdgpu: ",
                                            "[drm] ",
                                            "[powerplay] ",
                                            "{#} ",
                                            "{#}",
                                            "[drm:* [amdgpu]] ",
                                            "XCC #: ",
                                            "socket: #, die: #, ",
                                            "socket: #, die: # ",
                                            "socket: #, aid: #, ",
                                            "[Hardware Error]: ",
                                            " ",
                                            "\\x09"};
    const char *rest = after_prefix(message, "amdgpu ");

    rest = rest ? take_address(rest, ": ", address) : NULL;
    FOR_EACH(origin, origins, ELEMENTSOF(origins))
        rest = rest ?: pattern_match(message, *origin);
    for (const char *before = NULL; rest != before;) {
        before = rest;
        rest = after_prefix(rest, "*ERROR* ") ?: rest;
        FOR_EACH(ornament, ornaments, ELEMENTSOF(ornaments))
            rest = pattern_match(rest, *ornament) ?: rest;
    }
    return rest;
}

static bool sounds_like_error(const char *message) {
    static const char *const words[] = {"fail", "error", "timeout", "timed out", " hang", "hung"};

    FOR_EACH(word, words, ELEMENTSOF(words))
        if (strcasestr(message, *word))
            return true;
    return false;
}

/* Newer drivers write MES(0) or MES(0, 0) for MES. */
static bool look_up(const char *message, enum kernel_kind *ret) {
    const char *rest = pattern_match(message, "MES(~)");
    char plain[128];

    if (rest)
        PRINT_STRING(plain, "MES%s", rest);
    return kernel_table_find(rest ? plain : message, ret);
}

static void classify(const char *message, const char *rest, bool is_error,
                     struct kernel_record *record) {
    struct kernel_event *event = &record->event;
    const char *name;

    COPY_STRING(event->line, rest);
    record->is_drivers = true;
    record->is_known = look_up(rest, &event->kind);
    event->is_ring_timeout = pattern_match(rest, RING_TIMEOUT_PATTERN);
    /* Any graphics driver may have written a line that says only "[drm]". */
    if (!record->is_known && !after_prefix(message, "[drm] ") &&
        (is_error || sounds_like_error(message)))
        event->kind = KERNEL_ERROR;

    /* Two of the driver's messages name their GPU later in the line. */
    if (after_prefix(rest, "Initialized amdgpu ") && (name = strstr(rest, " for "))) {
        take_address(name + strlen(" for "), " on ", event->address);
        event->kind = KERNEL_LOADED;
    }
    if ((name = after_prefix(rest, "probe of ")) && take_address(name, " failed", event->address))
        event->kind = KERNEL_INIT_FAILED;
}

/* Returns whether a report begins here. A kind of KERNEL_NOTHING ends the one before. */
static bool find_heading(const char *message, enum kernel_kind *ret) {
    static const struct {
        const char *pattern;
        enum kernel_kind kind;
    } headings[] = {
        {"INFO: task ~" BLOCKED_WORDS, KERNEL_BLOCKED},
        {"watchdog: BUG: soft lockup", KERNEL_BLOCKED},
        {"~Watchdog detected hard LOCKUP", KERNEL_BLOCKED},
        {"rcu: INFO: * self-detected stall", KERNEL_BLOCKED},
        {"BUG: kernel NULL pointer dereference", KERNEL_CRASH},
        {"BUG: unable to handle ", KERNEL_CRASH},
        {"kernel BUG at ", KERNEL_CRASH},
        {"general protection fault", KERNEL_CRASH},
        {"Oops: general protection fault", KERNEL_CRASH},
        {"divide error: 0000", KERNEL_CRASH},
        {"Oops: divide error", KERNEL_CRASH},
        {"WARNING: ", KERNEL_ERROR},
        {"BUG: ", KERNEL_ERROR},
        {"---[ end trace", KERNEL_NOTHING},
        {" </TASK>", KERNEL_NOTHING},
    };

    FOR_EACH(heading, headings, ELEMENTSOF(headings))
        if (pattern_match(message, heading->pattern)) {
            *ret = heading->kind;
            return true;
        }
    return false;
}

/* A frame that starts with "? " is only a stale word on the stack, and matches neither. */
static bool is_drivers_frame(const char *message) {
    const char *rest = pattern_match(message, "RIP: #:") ?: after_prefix(message, " ");

    return rest && pattern_match(rest, "*/0x* [amdgpu");
}

static void follow_report(const char *message, struct kernel_report *report,
                          struct kernel_record *record) {
    struct kernel_event *heading = &report->heading;
    enum kernel_kind kind;

    if (find_heading(message, &kind)) {
        *report = (struct kernel_report){record->event};
        heading->kind = kind;
        COPY_STRING(heading->line, message);
        return;
    }
    if (heading->kind == KERNEL_NOTHING ||
        usec_between(heading->first_usec, record->event.first_usec) > REPORT_USEC ||
        !is_drivers_frame(message))
        return;

    record->is_drivers = record->is_known = true;
    if (!report->is_drivers) {
        record->event.kind = heading->kind;
        COPY_STRING(record->event.line, heading->line);
    }
    report->is_drivers = true;
}

int kernel_record_parse(const char *text, struct kernel_report *report, struct kernel_record *ret) {
    const char *sequence = pattern_match(text, "#,"),
               *time = sequence ? pattern_match(sequence, "#,") : NULL;
    const char *start = time && isdigit((unsigned char)*time) ? time + strcspn(time, ";\n") : "";
    const char *message = ret->message;

    if (*start++ != ';')
        return -EBADMSG;
    *ret = (struct kernel_record){strtoull(sequence, NULL, 10), .event.count = 1};
    ret->event.first_usec = ret->event.last_usec = MIN(strtoull(time, NULL, 10), BIT(60));
    copy_string(ret->message, MIN(strcspn(start, "\n") + 1, sizeof(ret->message)), start);

    /* This line starts with the name of a process, which a job chooses. */
    if (strstr(message, "]: segfault at "))
        return 0;
    const char *rest = strip_prefixes(message, ret->event.address);
    if (rest)
        classify(message, rest, LOG_PRI(strtoul(text, NULL, 10)) <= LOG_ERR, ret);
    else
        follow_report(message, report, ret);
    return 0;
}

int kernel_blocked_pid(const struct kernel_event *event) {
    const char *end = strstr(event->line, BLOCKED_WORDS);
    const char *colon = end ? memrchr(event->line, ':', (size_t)(end - event->line)) : NULL;

    return colon ? (int)(strtoul(colon + 1, NULL, 10) & INT32_MAX) : 0;
}
