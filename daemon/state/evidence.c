#include "daemon/state/evidence.h"

#include "common/file.h"
#include "common/log.h"
#include "common/task.h"
#include "node/storage/evidence-file.h"
#include "node/view/versions.h"

#define SAVE_TIMEOUT_USEC (10 * USEC_PER_SEC)

struct evidence {
    struct node *node;
    struct recorder *recorder;

    /* A child that is stuck in the driver must not cost the kernel's lines of a later fault. So a
     * second child may run, which leaves the driver alone. */
    struct task *with_driver, *without_driver;

    /* The remaining members describe the latest save. */
    struct evidence_spec spec;
    char *reason, *path;
    uint64_t began_usec;
    int result; /* -EINPROGRESS until it has ended */
};

struct evidence *evidence_new(struct node *node, struct recorder *recorder) {
    return xmemdup(&(struct evidence){.node = node, .recorder = recorder}, sizeof(struct evidence));
}

void evidence_free(struct evidence *evidence) {
    if (!evidence)
        return;
    task_abandon(evidence->with_driver);
    task_abandon(evidence->without_driver);
    free(evidence->reason);
    free(evidence->path);
    free(evidence);
}

static int write_file(void *is_safe, void *userdata) {
    const struct evidence *evidence = userdata;

    return evidence_write(recorder_folder(evidence->recorder), node_world(evidence->node),
                          &evidence->spec, is_safe);
}

static void on_written(void *shared, int result, void *userdata) {
    struct evidence *evidence = userdata;
    const bool *is_safe = shared;

    evidence->result = is_safe && *is_safe ? 0 : result;
    if (evidence->result < 0)
        log_error("cannot save the evidence in %s: %s", evidence->path, error_text(result));
    else if (result < 0)
        log_warning("saved the evidence in %s, but not every GPU could be read: %s", evidence->path,
                    error_text(result));
    else
        log_info("saved the evidence in %s", evidence->path);
    node_wake(evidence->node);
}

static void begin(struct evidence *evidence, const char *reason) {
    struct node *node = evidence->node;
    struct task **slot = evidence->with_driver ? &evidence->without_driver : &evidence->with_driver;

    replace_string(&evidence->reason, xstrdup(reason));
    /* An operator may be reloading the driver or flashing firmware on a node that is held. */
    evidence->spec =
        (struct evidence_spec){.reason = evidence->reason,
                               .versions = versions_gather(node_world(node), NULL),
                               .asks_driver = !evidence->with_driver && !node_is_drained(node)};
    evidence_name(clock_usec(CLOCK_REALTIME), evidence->spec.name);
    replace_string(&evidence->path,
                   xasprintf("%s/" EVIDENCE_FOLDER "/%s", recorder_folder(evidence->recorder),
                             evidence->spec.name));
    evidence->began_usec = now_usec();
    evidence->result = -EINPROGRESS;
    if (*slot)
        on_written(NULL, -EBUSY, evidence);
    else
        task_start(node_event(node),
                   &(struct task_spec){.shared_size = sizeof(bool),
                                       .timeout_usec = SAVE_TIMEOUT_USEC,
                                       .run = write_file,
                                       .on_done = on_written,
                                       .userdata = evidence},
                   slot);
}

int evidence_save(struct evidence *evidence, const char *reason, uint64_t since_usec) {
    if (evidence->result != -EINPROGRESS && (!evidence->path || evidence->began_usec < since_usec))
        begin(evidence, reason);
    return evidence->result;
}

const char *evidence_path(const struct evidence *evidence) {
    return evidence->path;
}
