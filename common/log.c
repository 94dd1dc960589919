#include "common/log.h"

#include <stdio.h>
#define SD_JOURNAL_SUPPRESS_LOCATION
#include <systemd/sd-journal.h>

#include "common/file.h"
#include "common/unicode.h"

#define FIELDS_MAX 12

static bool stderr_is_journal(void) {
    struct stat status;
    char identity[64];

    if (fstat(STDERR_FILENO, &status) < 0)
        return false;
    PRINT_STRING(identity, "%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
    return streq_ptr(getenv("JOURNAL_STREAM"), identity);
}

static int send_to_journal(int priority, const char *const *fields, const char *message) {
    struct iovec entries[FIELDS_MAX];
    size_t count = 0;

    entries[count++].iov_base = xasprintf("MESSAGE=%s", message);
    entries[count++].iov_base = xasprintf("PRIORITY=%d", priority);
    for (; fields && fields[0] && count < FIELDS_MAX; fields += 2)
        entries[count++].iov_base = unicode_clean(xasprintf("%s=%s", fields[0], fields[1]));
    FOR_EACH(entry, entries, count)
        entry->iov_len = strlen(entry->iov_base);

    int r = sd_journal_sendv(entries, (int)count);
    FOR_EACH(entry, entries, count)
        free(entry->iov_base);
    return r;
}

void log_fields(int priority, const char *const *fields, const char *format, ...) {
    _cleanup_free_ char *message = unicode_clean(XFORMAT(format));

    if (!stderr_is_journal() || send_to_journal(priority, fields, message) < 0)
        fprintf(stderr, "%s: %s\n", program_invocation_short_name, message);
}
