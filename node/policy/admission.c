#include "node/policy/admission.h"

/* Beyond the wait, for a fault that can neither be confirmed nor measured again. */
#define OVERTIME_USEC (15 * USEC_PER_SEC)

enum admission admission_decide(const struct findings *findings,
                                const struct admission_query *query,
                                const struct finding **ret_cause) {
    uint64_t waited_usec = usec_between(query->since_usec, query->now_usec);
    enum admission admission = ADMISSION_PASS;

    FOR_EACH(finding, findings->items, findings->count) {
        if (!finding_blocks(finding, query->runner))
            continue;

        bool is_certain = finding->status == STATUS_FAIL &&
                          (finding->costly || finding->sampled_usec >= query->since_usec);
        bool has_had_its_time = !finding->may_pass || waited_usec >= query->wait_usec;
        if (finding->latched || (is_certain && has_had_its_time) ||
            waited_usec >= query->wait_usec + OVERTIME_USEC) {
            *ret_cause = finding;
            return ADMISSION_REFUSE;
        }
        if (admission == ADMISSION_PASS)
            *ret_cause = finding;
        admission = ADMISSION_WAIT;
    }
    return admission;
}
