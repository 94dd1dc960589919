/* runner.results: whether a runner is a suspect. A job can forge its result, so this never fails.
 */
#include "checks/check.h"

static void judge(const struct subject *subject, struct findings *findings) {
    const struct run_list *runs = memory_find_runner(&subject->world->memory, subject->runner->id);

    if (!runs)
        REPORT(findings, subject, STATUS_SKIP, "no result of its jobs is known");
    else if (runs->unexplained_since_wall_usec)
        finding_advise(REPORT(findings, subject, STATUS_WARN,
                              "a suspect since %s: it keeps failing jobs that its siblings pass",
                              DATE(runs->unexplained_since_wall_usec)),
                       "Compare its failed steps in `runner-health history`, and run "
                       "`runner-health test`.");
    else
        REPORT(findings, subject, STATUS_OK, "no series of failures sets it apart");
}

const struct check check_runner_results = {
    .manual =
        {
            .summary = "The runner does not keep failing jobs that its siblings pass.",
            .reads = "The results of each runner's last 12 runs, kept across reboots.",
            .limits = "Warns that the runner is a suspect once it has failed four separate runs in "
                      "a row. More than three in four of the node's other runners must have passed "
                      "the same work within a day. It never fails.",
            .clears = "With the runner's next job that succeeds, or with `clear`.",
            .action = "Compare its failed steps in `runner-health history`, and run "
                      "`runner-health test`.",
        },
    .per = PER_RUNNER,
    .judge = judge,
};
