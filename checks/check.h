/* A check is a pure judge: it reads the world, and neither the system nor the clock. */
#pragma once

#include "probes/facts.h"

#define POWER_CYCLE_ADVICE "If that does not cure it, power-cycle the node."
/* How long `check` waits for a second sample of a counter. */
#define SECOND_LOOK_USEC (500 * USEC_PER_MSEC)

/* Shown by `explain` and in the docs. */
struct manual {
    const char *summary;
    const char *reads;
    const char *limits;
    const char *clears;
    const char *action;
};

struct check {
    struct manual manual;
    enum per per;
    unsigned traits;
    bool required;  /* the verdict is unknown while this is */
    uint64_t needs; /* probes without whose facts it is not called */
    uint64_t uses;  /* probes that it can do without */
    /* Optional: why it does not apply to this subject, or NULL if it does. Probes are not run
     * for a check that is exempt or off, so this may look only at facts that shape the world. */
    const char *(*exemption)(const struct subject *subject);
    void (*judge)(const struct subject *subject, struct findings *findings);
};

#define CHECK_DECLARATION(symbol, name, reach) extern const struct check check_##symbol;
CHECK_LIST(CHECK_DECLARATION)

/* Adds a finding about the subject itself. */
#define REPORT(findings, subject, status, ...) \
    findings_add(findings, status, subject_name(subject), __VA_ARGS__)

/* These say why there are no facts to judge. */
struct finding *report_missing(const struct subject *subject, const struct sample *sample,
                               const char *name, struct findings *findings);
struct finding *report_mishap(const struct subject *subject, const struct mishap *mishap,
                              struct findings *findings);

/* Turns the finding about a GPU's file that cannot be read, and once could, into a failure. */
void fail_as_unreadable(const struct subject *subject, struct finding *finding);

/* These exempt the GPU checks where gpu.driver has already said that there is no GPU to look at. */
const char *exempt_without_gpus(const struct subject *subject);

const char *exempt_without_hardware(const struct subject *subject);

/* Advises how to give the runner's user a group that it lacks. */
void advise_on_group(const struct subject *subject, struct finding *finding, gid_t gid,
                     const char *group);
