/* What probes observe. A child fills these in shared memory, so they hold no pointers.
 * A struct that ends in a long array is copied only as far as it is used. */
#pragma once

#include "common/file.h"
#include "common/product.h"
#include "probes/docker/facts.h"
#include "probes/gpu/facts.h"
#include "probes/host/facts.h"
#include "probes/pod/facts.h"
#include "probes/pod/job-pods.h"
#include "probes/runner/facts.h"

#define DEFINE_FACTS_GETTER(symbol, type)                                            \
    static inline const struct type *facts_##symbol(const struct subject *subject) { \
        const struct sample *sample = subject_sample(subject, PROBE_##symbol);       \
        return sample ? sample->facts : NULL;                                        \
    }
/* facts_pci(subject) and so on: the latest facts, or NULL. */
PROBE_LIST(DEFINE_FACTS_GETTER)
#undef DEFINE_FACTS_GETTER

/* The last facts that were read, even if the probe has failed since, so that a failure does not
 * change a runner's name or workspace. */
static inline const struct runner_file_facts *last_runner_files(const struct subject *subject) {
    const struct sample *sample = subject_sample(subject, PROBE_runner_files);

    return sample ? sample->last_facts : NULL;
}

/* The workspace that the runner's registration names, if the runner's folder is `folder`. */
static inline char *runner_workspace_in(const struct subject *subject, const char *folder) {
    const struct runner_file_facts *files = last_runner_files(subject);
    const char *work = files && *files->work_folder ? files->work_folder : "_work";

    return path_simplify(*work == '/' ? xstrdup(work) : xasprintf("%s/%s", folder, work));
}

/* The workspace's path as the runner's jobs see it, in RUNNER_TEMP and in their containers' mounts.
 */
static inline char *runner_workspace(const struct subject *subject) {
    const struct account_facts *account = facts_account(subject);

    return runner_workspace_in(subject,
                               account ? account->real_directory : subject->runner->directory);
}

/* Whether the runner's listener was offered a job, started none, and has long been silent. A
 * listener that somebody has suspended does not count. */
static inline bool runner_has_hung(const struct subject *subject) {
    const struct session_facts *session = facts_session(subject);

    return session && session->is_stuck_on_offer && !session->is_suspended &&
           process_id_equal(session->listener, subject->runner->listener) &&
           subject->runner->listener.pid > 0 && !runner_live_job(subject->runner);
}

/* Whether the runner's listener has tried to open a session, and has none. */
static inline bool runner_lacks_session(const struct subject *subject) {
    const struct session_facts *session = facts_session(subject);

    return session && session->is_missing &&
           process_id_equal(session->listener, subject->runner->listener);
}
