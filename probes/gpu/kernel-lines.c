#include "probes/gpu/kernel-lines.h"

#include <ctype.h>

#include "config/gpu-list.h"

/* Each must match at the start of the message, since a job chooses the process names further on.
 * '*' is one word, '#' a number, and '+' a number above zero. The first match wins. Severity is no
 * guide: uncorrectable errors and failed resets are logged as information. */
static const struct {
    const char *pattern;
    enum kernel_kind kind;
} families[] = {
    {"[*] page fault (", KERNEL_JOB_BUG},
    {"[*] retry page fault (", KERNEL_JOB_BUG},
    {"[*] no-retry page fault (", KERNEL_JOB_BUG},
    {"sq_intr: error", KERNEL_JOB_BUG},
    {"Illegal opcode in command stream", KERNEL_JOB_BUG},
    {"Illegal instruction in command stream", KERNEL_JOB_BUG},
    {"Illegal register access in command stream", KERNEL_JOB_BUG},

    {"Queues reset on process ", KERNEL_CONTAINED},
    {"queue id * at pasid * is reset", KERNEL_CONTAINED},
    {"ring * timeout, but soft recovered", KERNEL_CONTAINED},
    {"Ring * reset succeeded", KERNEL_CONTAINED},

    {"ring * timeout, signaled seq=", KERNEL_HANG},
    {"Ring * reset failed", KERNEL_HANG},
    {"qcm fence wait loop timeout expired", KERNEL_HANG},
    {"The cp might be in an unrecoverable state", KERNEL_HANG},
    {"Queue preemption failed for queue", KERNEL_HANG},
    {"Queue preemption time out", KERNEL_HANG},
    {"MES failed to respond to msg=", KERNEL_HANG},
    {"MES failed to response msg=", KERNEL_HANG},
    {"MES might be in unrecoverable state", KERNEL_HANG},
    {"Failed to evict process queues", KERNEL_HANG},
    {"Failed to quiesce KFD", KERNEL_HANG},

    {"GPU reset begin!. Source:  5", KERNEL_RESET_ASKED},
    {"GPU reset begin!", KERNEL_RESET_BEGUN},
    {"PCI error: detected callback", KERNEL_RESET_BEGUN},
    /* "GPU reset succeeded, trying to resume" is not the end: the resume can still fail. */
    {"GPU reset(#) succeeded!", KERNEL_RESET_DONE},
    {"PCIe error recovery succeeded", KERNEL_RESET_DONE},
    {"PCI error: resume callback", KERNEL_RESET_DONE},

    {"GPU reset(#) failed", KERNEL_FATAL},
    {"GPU reset end with ret = -", KERNEL_FATAL},
    {"GPU reset end with ret = +", KERNEL_FATAL},
    {"ASIC reset failed with error", KERNEL_FATAL},
    {"GPU Recovery Failed", KERNEL_FATAL},
    {"PCIe error recovery failed", KERNEL_FATAL},
    {"GPU recovery disabled.", KERNEL_FATAL},
    {"GPU jobs stop begin!", KERNEL_FATAL},
    {"device lost from bus!", KERNEL_FATAL},
    {"uncorrectable hardware error(ERREVENT_ATHUB_INTERRUPT)", KERNEL_FATAL},
    {"Uncorrectable hardware error(ERREVENT_ATHUB_INTERRUPT)", KERNEL_FATAL},
    {"+ uncorrectable hardware errors detected", KERNEL_FATAL},
    {"+ new uncorrectable hardware errors detected", KERNEL_FATAL},
    {"poison is consumed by client", KERNEL_FATAL},
    {"RAS poison consumption", KERNEL_FATAL},
    {"ERROR: GPU over temperature range(SW CTF)", KERNEL_FATAL},
    {"ERROR: GPU HW Critical Temperature Fault", KERNEL_FATAL},
    {"VF is in an unrecoverable state", KERNEL_FATAL},

    {"Saved bad pages # reaches threshold value", KERNEL_WORN_OUT},
    {"RAS records:# exceed threshold", KERNEL_WORN_OUT},
    {"This GPU is in BAD status", KERNEL_WORN_OUT},

    {"Fatal error during GPU init", KERNEL_INIT_FAILED},
    {"amdgpu_device_ip_init failed", KERNEL_INIT_FAILED},
    {"hw_init of IP block <*> failed", KERNEL_INIT_FAILED},
    {"early_init of IP block <*> failed", KERNEL_INIT_FAILED},
    {"get invalid ip discovery binary signature", KERNEL_INIT_FAILED},
    {"ib ring test failed", KERNEL_INIT_FAILED},
    {"device * NOT added due to errors", KERNEL_INIT_FAILED},

    {"SMU: I'm not done with your previous command", KERNEL_FIRMWARE_SILENT},
    {"SMU: No response", KERNEL_FIRMWARE_SILENT},
    {"SMU is in hanged state", KERNEL_FIRMWARE_SILENT},
    {"Failed to export SMU metrics table", KERNEL_FIRMWARE_SILENT},

    /* PPT alone is only the power cap. Corrected errors are gpu.ras's to count. */
    {"WARN: GPU is throttled, expect performance decrease. PPT.", KERNEL_NOTHING},
    {"WARN: GPU is throttled", KERNEL_WARNING},
    {"WARN: GPU thermal throttling temperature reached", KERNEL_WARNING},
    {"VRAM is lost due to GPU reset!", KERNEL_WARNING},
    {"+ deferred hardware errors detected", KERNEL_WARNING},
    {"+ new deferred hardware errors detected", KERNEL_WARNING},
    {"Poison is created", KERNEL_WARNING},
    {"RAS records:# exceeds 90% of threshold", KERNEL_WARNING},
    {"Accelerator Check Architecture events logged", KERNEL_WARNING},

    {"Initialized amdgpu ", KERNEL_LOADED},
};

/* What follows the match, or NULL. */
static const char *match(const char *text, const char *pattern) {
    for (; *pattern; pattern++) {
        size_t length = *text == *pattern;

        if (*pattern == '*')
            length = strcspn(text, (char[]){' ', pattern[1], '\0'});
        else if (*pattern == '#' || *pattern == '+')
            length = *pattern == '+' && *text == '0' ? 0 : strspn(text, DIGITS);
        if (length == 0)
            return NULL;
        text += length;
    }
    return text;
}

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
    static const char *const origins[] = {"amdgpu: ", "kfd kfd: amdgpu: ", "[drm:* [amdgpu]] ",
                                          "[drm] "};
    static const char *const ornaments[] = {"amdgpu: ",
                                            "[drm] ",
                                            "{#} ",
                                            "{#}",
                                            "[drm:* [amdgpu]] ",
                                            "XCC #: ",
                                            "socket: #, die: #, ",
                                            "socket: #, die: # ",
                                            "[Hardware Error]: "};
    const char *rest = after_prefix(message, "amdgpu ");

    rest = rest ? take_address(rest, ": ", address) : NULL;
    FOR_EACH(origin, origins, ELEMENTSOF(origins))
        rest = rest ?: match(message, *origin);

    for (const char *before = NULL; rest != before;) {
        before = rest;
        rest = after_prefix(rest, "*ERROR* ") ?: rest;
        FOR_EACH(ornament, ornaments, ELEMENTSOF(ornaments))
            rest = match(rest, *ornament) ?: rest;
    }
    return rest;
}

static void classify(const char *message, struct kernel_event *event) {
    const char *rest = strip_prefixes(message, event->address), *name;

    if (!rest)
        return;
    COPY_STRING(event->line, rest);
    FOR_EACH(family, families, ELEMENTSOF(families))
        if (match(rest, family->pattern)) {
            event->kind = family->kind;
            break;
        }

    /* These two name their GPU further on. */
    if (event->kind == KERNEL_LOADED && (name = strstr(rest, " for ")))
        take_address(name + strlen(" for "), " on ", event->address);
    if ((name = after_prefix(rest, "probe of ")) && take_address(name, " failed", event->address))
        event->kind = KERNEL_INIT_FAILED;
}

int kernel_record_parse(const char *record, uint64_t *ret_sequence, struct kernel_event *ret) {
    const char *sequence = match(record, "#,"), *time = sequence ? match(sequence, "#,") : NULL;
    const char *message = time && isdigit((unsigned char)*time) ? time + strcspn(time, ";\n") : "";
    char line[512];

    if (*message++ != ';')
        return -EBADMSG;
    *ret_sequence = strtoull(sequence, NULL, 10);
    *ret = (struct kernel_event){.count = 1};
    ret->first_usec = ret->last_usec = MIN(strtoull(time, NULL, 10), BIT(60));
    copy_string(line, MIN(strcspn(message, "\n") + 1, sizeof(line)), message);
    classify(line, ret);
    return 0;
}
