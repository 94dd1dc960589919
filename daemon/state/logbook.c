#include "daemon/state/logbook.h"

struct noted_fault {
    char check[CHECK_NAME_SIZE];
    char gpu[PCI_ADDRESS_SIZE]; /* empty for a latch of no single GPU */
    bool is_latched, is_fresh_latch;
};

struct noted_faults {
    struct noted_fault *items;
    size_t count;
};

struct noted_test {
    char gpu[PCI_ADDRESS_SIZE];
    uint64_t began_wall_usec;
    bool has_passed;
};

struct logbook {
    struct node *node;
    struct recorder *recorder;
    struct evidence *evidence;

    struct noted_faults faults;
    struct noted_test *tests;
    size_t n_tests;
    char *evidence_reason; /* NULL unless a latch still lacks its evidence */
    uint64_t latched_usec;
};

static const struct field fault_fields[] = {
    FIELD(struct noted_fault, "check", check),
    FIELD(struct noted_fault, "gpu", gpu),
    FIELD(struct noted_fault, "latched", is_latched),
    FIELD(struct noted_fault, "fresh", is_fresh_latch),
    {0},
};

static const struct field test_fields[] = {
    FIELD(struct noted_test, "gpu", gpu),
    FIELD(struct noted_test, "began_usec", began_wall_usec),
    FIELD(struct noted_test, "passed", has_passed),
    {0},
};

static const struct field logbook_fields[] = {
    FIELD_LIST(struct logbook, "faults", faults.items, faults.count, fault_fields),
    FIELD_LIST(struct logbook, "tests", tests, n_tests, test_fields),
    FIELD(struct logbook, "evidence_reason", evidence_reason, .flags = FIELD_OMIT_EMPTY),
    {0},
};

struct logbook *logbook_new(struct node *node, struct recorder *recorder,
                            struct evidence *evidence) {
    return xmemdup(&(struct logbook){.node = node, .recorder = recorder, .evidence = evidence},
                   sizeof(struct logbook));
}

void logbook_free(struct logbook *logbook) {
    if (logbook)
        fields_release(logbook_fields, logbook);
    free(logbook);
}

static void write_note(struct logbook *logbook, const char *address, struct gpu_note note) {
    COPY_STRING(note.address, address);
    recorder_queue(logbook->recorder, &(struct history_record){.type = RECORD_GPU, .gpu = note});
}

static const struct noted_fault *find_fault(const struct noted_faults *faults,
                                            const struct finding *finding) {
    FOR_EACH(fault, faults->items, faults->count)
        if (streq(fault->check, finding->check) && streq(fault->gpu, finding->gpu))
            return fault;
    return NULL;
}

/* What holds a GPU's memory is a job's, and a site command may print anything. */
static bool is_fit_for_vendor(const struct finding *finding) {
    return !(finding->traits & TRAIT_OF_VRAM) && !finding->public_length &&
           !after_prefix(finding->check, SITE_CHECK_PREFIX);
}

/* `old` is NULL if the fault is new. */
static void note_fault(struct logbook *logbook, const struct finding *finding,
                       const struct noted_fault *old) {
    /* A latch from before a reboot becomes fresh again if its fault is still there. */
    bool has_latched = finding->latched && (!old || !old->is_latched ||
                                            (finding->is_fresh_latch && !old->is_fresh_latch));

    if (*finding->gpu && (!old || has_latched))
        write_note(
            logbook, finding->gpu,
            (struct gpu_note){.kind = has_latched ? GPU_NOTE_LATCH : GPU_NOTE_FAULT,
                              .name = finding->check,
                              .detail = is_fit_for_vendor(finding) ? finding->message : NULL});
    if (!has_latched)
        return;
    logbook->latched_usec = node_now(logbook->node).usec;
    if (!logbook->evidence_reason)
        logbook->evidence_reason = xasprintf("%s has latched%s%s", finding->check,
                                             *finding->gpu ? " on " : "", finding->gpu);
}

/* A runner's own trouble with a GPU, such as a lack of access, says nothing about the part. */
static bool is_fault_of_gpu(const struct finding *finding) {
    return *finding->gpu && !finding->runner && finding->status == STATUS_FAIL;
}

static void note_faults(struct logbook *logbook) {
    const struct findings *findings = node_findings(logbook->node);
    struct noted_faults now = {0};

    FOR_EACH(finding, findings->items, findings->count) {
        if (!(finding->latched || is_fault_of_gpu(finding)) || find_fault(&now, finding))
            continue;
        note_fault(logbook, finding, find_fault(&logbook->faults, finding));

        struct noted_fault *fault = ARRAY_APPEND(now.items, now.count);
        *fault = (struct noted_fault){.is_latched = finding->latched,
                                      .is_fresh_latch = finding->is_fresh_latch};
        COPY_STRING(fault->check, finding->check);
        COPY_STRING(fault->gpu, finding->gpu);
    }
    free(logbook->faults.items);
    logbook->faults = now;
}

static struct noted_test *expect_test(struct logbook *logbook, const char *address) {
    FOR_EACH(test, logbook->tests, logbook->n_tests)
        if (streq(test->gpu, address))
            return test;

    struct noted_test *test = ARRAY_APPEND(logbook->tests, logbook->n_tests);
    COPY_STRING(test->gpu, address);
    return test;
}

/* A quick test may follow every job, so its pass is written only if the test before did not pass.
 */
static void note_test(struct logbook *logbook, const struct gpu *gpu) {
    const struct world *world = node_world(logbook->node);
    const struct gpu_record *record = compute_find(&world->compute, gpu->address);
    const struct gpu_stay *stay = stays_current(&world->stays, gpu->address);

    /* A part that has moved brings a result with it, which was written at its old address. */
    if (!record || record->last.outcome == TEST_PENDING ||
        (stay && record->last.began.wall_usec < stay->since_wall_usec))
        return;

    const struct test_result *result = &record->last;
    struct noted_test *noted = expect_test(logbook, gpu->address);
    bool has_passed = result->outcome == TEST_PASSED,
         was_passing =
             noted->has_passed && (!stay || noted->began_wall_usec >= stay->since_wall_usec);

    if (result->began.wall_usec == noted->began_wall_usec)
        return;
    noted->began_wall_usec = result->began.wall_usec;
    noted->has_passed = has_passed;
    if (has_passed && was_passing && result->kind == TEST_QUICK)
        return;

    _cleanup_free_ char *detail = has_passed ? NULL : result_describe(result, gpu->n_partitions);
    write_note(logbook, gpu->address,
               (struct gpu_note){.kind = has_passed ? GPU_NOTE_TEST_PASSED : GPU_NOTE_TEST_FAILED,
                                 .name = test_kind_name(result->kind),
                                 .detail = detail});
}

void logbook_update(struct logbook *logbook) {
    const struct world *world = node_world(logbook->node);

    if (!node_is_ready(logbook->node) || !node_is_settled(logbook->node))
        return;
    FOR_EACH(gpu, world->gpus, world->n_gpus)
        note_test(logbook, gpu);
    note_faults(logbook);
    if (logbook->evidence_reason && evidence_save(logbook->evidence, logbook->evidence_reason,
                                                  logbook->latched_usec) != -EINPROGRESS)
        free(TAKE_PTR(logbook->evidence_reason));
}

json_t *logbook_save(const struct logbook *logbook) {
    return fields_write(logbook_fields, logbook);
}

void logbook_load(struct logbook *logbook, const json_t *saved) {
    fields_read(logbook_fields, logbook, saved);
}
