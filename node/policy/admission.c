#include "node/policy/admission.h"
#include "config/settings.h"

/* A fault that can be neither confirmed nor measured again refuses the job this long after the
 * wait. */
#define OVERTIME_USEC (15 * USEC_PER_SEC)

#define USUAL_WAIT_USEC (20 * USEC_PER_SEC)
#define LONG_WAIT_USEC (3 * USEC_PER_MINUTE)

uint64_t admission_wait_usec(const struct admission_query *query, const struct finding *finding) {
    if (query->wait_usec != DURATION_AUTO)
        return query->wait_usec;
    return finding->ends_soon ? LONG_WAIT_USEC : USUAL_WAIT_USEC;
}

static bool has_first_cause(const struct findings *findings, const struct runner *runner) {
    FOR_EACH(finding, findings->items, findings->count)
        if (finding_blocks(finding, runner) && !finding->is_consequence)
            return true;
    return false;
}

enum admission admission_decide(const struct findings *findings,
                                const struct admission_query *query,
                                const struct finding **ret_cause) {
    uint64_t waited_usec = usec_between(query->since_usec, query->now_usec);
    uint64_t wait_usec = 0;
    bool has_cause = has_first_cause(findings, query->runner);
    enum admission admission = ADMISSION_PASS;

    /* The faults that come with a reset or a teardown end with it, so all faults share the longest
     * wait. */
    FOR_EACH(finding, findings->items, findings->count)
        if (finding_blocks(finding, query->runner) && !(finding->is_consequence && has_cause))
            wait_usec = MAX(wait_usec, admission_wait_usec(query, finding));

    FOR_EACH(finding, findings->items, findings->count) {
        if (!finding_blocks(finding, query->runner) || (finding->is_consequence && has_cause))
            continue;

        bool is_certain = finding->status == STATUS_FAIL &&
                          (finding->costly || finding->sampled_usec >= query->since_usec);
        bool has_had_its_time = !finding->may_pass || waited_usec >= wait_usec;
        if (finding->latched || (is_certain && has_had_its_time) ||
            waited_usec >= wait_usec + OVERTIME_USEC) {
            *ret_cause = finding;
            return ADMISSION_REFUSE;
        }
        if (admission == ADMISSION_PASS || finding->ends_soon)
            *ret_cause = finding;
        admission = ADMISSION_WAIT;
    }
    return admission;
}
