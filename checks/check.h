/* A check is a pure judge: it reads the world, and neither the system nor the clock. The daemon and
 * `runner-health check` therefore judge alike, and a capture can be judged on another machine. This
 * module also has the findings and advice that several checks share. */
#pragma once

#include "probes/facts.h"

#define POWER_CYCLE_ADVICE "If that does not cure it, power-cycle the node."
/* How long `check` waits for a second sample of a counter. */
#define SECOND_LOOK_USEC (500 * USEC_PER_MSEC)

/* `explain` and the docs show a check's manual. */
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
    bool required;  /* if this check is unknown, so is the verdict */
    uint64_t needs; /* the probes whose facts must be there for judge() to be called */
    uint64_t uses;  /* the probes that judge() reads but can do without */
    /* Optional. Returns why the check does not apply to this subject, or NULL. No probe runs for a
     * check that is exempt or off, so this may read only the facts that shape the world. */
    const char *(*exemption)(const struct subject *subject);
    void (*judge)(const struct subject *subject, struct findings *findings);
};

#define CHECK_DECLARATION(symbol, name, reach) extern const struct check check_##symbol;
CHECK_LIST(CHECK_DECLARATION)

/* Adds a finding about the subject itself. */
#define REPORT(findings, subject, status, ...) \
    findings_add(findings, status, subject_name(subject), __VA_ARGS__)

/* Each adds a finding that says why there are no facts to judge. */
struct finding *report_missing(const struct subject *subject, const struct sample *sample,
                               const char *name, struct findings *findings);
struct finding *report_mishap(const struct subject *subject, const struct mishap *mishap,
                              struct findings *findings);

/* Turns the finding about a GPU's file that cannot be read, and once could, into a failure. */
void fail_as_unreadable(const struct subject *subject, struct finding *finding);

/* Exemptions for the GPU checks, where gpu.driver has already said that there is no GPU to look at.
 */
const char *exempt_without_gpus(const struct subject *subject);

const char *exempt_without_hardware(const struct subject *subject);

/* Advises how to give the runner's user a group that it lacks. */
void advise_on_group(const struct subject *subject, struct finding *finding, gid_t gid,
                     const char *group);
