#include "node/compute/first-run.h"

#include "common/log.h"

#define SAVE_POLL_USEC (20 * USEC_PER_MSEC)
/* An operator's test does not wait for a disk that is stuck. */
#define SAVE_LIMIT_USEC (2 * USEC_PER_SEC)
/* The driver gives a hung queue 9 s before it resets the GPU. */
#define QUIET_TIMEOUTS 2

static void set_note(struct node *node, bool is_set) {
    node->world.compute.first_run = (struct first_run){is_set, ticks_now()};
    node->world.compute.serial++;
    node->tester.noted_usec = is_set ? node->now.usec : 0;
    node->tester.note_mark = 0;
    node_wake(node);
}

bool first_run_is_noted(struct node *node, bool is_ordered) {
    if (!node->tester.noted_usec)
        set_note(node, true);
    if (node->options.is_saved(node->options.userdata, &node->tester.note_mark) ||
        (is_ordered && node->now.usec >= node->tester.noted_usec + SAVE_LIMIT_USEC))
        return true;
    node_wake_at(node,
                 node->now.usec + MAX(SAVE_POLL_USEC, node->now.usec - node->tester.noted_usec));
    return false;
}

static void halt(struct node *node) {
    log_warning("a reset interrupted the first test of a GPU, so testing stops until "
                "`runner-health test` is run");
    node->world.compute.is_halted = true;
    node->tester.quiet_until_usec = 0;
    set_note(node, false);
}

void first_run_take_result(struct node *node, const struct test_run *run) {
    if (!run->plan.is_first || !node->world.compute.first_run.is_set)
        return;
    if (run->result.outcome == TEST_RESET)
        halt(node);
    else if (run->result.outcome == TEST_HUNG || run->result.outcome == TEST_FAULTED)
        node->tester.quiet_until_usec =
            now_usec() + QUIET_TIMEOUTS * node->world.settings->compute.timeout_usec;
}

void first_run_follow(struct node *node) {
    const struct kernel_history *history = &node->world.kernel;
    const struct first_run *note = &node->world.compute.first_run;

    if (!note->is_set || history->reading)
        return;
    FOR_EACH(event, history->events, history->count)
        if (event->kind >= KERNEL_RESET_BEGUN && event->kind <= KERNEL_RESET_DONE &&
            kernel_ticks_at(history, event->last_usec) >= note->began_ticks) {
            halt(node);
            return;
        }
    if (node->tester.n_runs == 0 && !node->tester.look_usec &&
        node_has_reached(node, node->tester.quiet_until_usec))
        set_note(node, false);
}
