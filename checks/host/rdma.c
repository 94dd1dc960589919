/* host.rdma: the RDMA ports. Many are never cabled, so each port is compared with the best that it
 * has been. */
#include <inttypes.h>

#include "checks/check.h"
#include "checks/ledger.h"

/* Returns whether the port has ever been up. */
static bool judge_port(const struct subject *subject, const struct rdma_port *port,
                       struct findings *findings) {
    /* The ledger keeps the rate plus one, so that a port which is up and gives no rate is
     * remembered too. */
    uint64_t best = ledger_best_ever(subject, port->name, port->is_up ? port->deci_gbps + 1 : 0);
    struct finding *finding;

    if (best && !port->is_up)
        finding = findings_add(findings, STATUS_WARN, port->name, "it was up, and is now %s",
                               port->state);
    else if (port->deci_gbps && port->deci_gbps + 1 < best)
        finding =
            findings_add(findings, STATUS_WARN, port->name, "it runs at %g Gb/s, and has run at %g",
                         (double)port->deci_gbps / 10, (double)(best - 1) / 10);
    else
        return best;
    finding_advise(
        finding,
        "Check its cable and its switch. If it is meant so, run `runner-health clear host.rdma`.");
    return true;
}

static void judge(const struct subject *subject, struct findings *findings) {
    const struct rdma_facts *rdma = facts_rdma(subject);
    size_t n_in_use = 0, n_up = 0;

    FOR_EACH(port, rdma->ports, rdma->count) {
        n_in_use += judge_port(subject, port, findings);
        n_up += port->is_up;
    }

    uint64_t most = ledger_best_ever(subject, "ports in use", n_in_use);
    if (n_in_use < most)
        finding_advise(REPORT(findings, subject, STATUS_WARN,
                              "%" PRIu64 " of the %" PRIu64
                              " RDMA ports that were up have gone with their adapters",
                              most - n_in_use, most),
                       "Look for their driver's errors in `dmesg`. If it is meant so, run "
                       "`runner-health clear host.rdma`.");
    else if (n_in_use == 0)
        REPORT(findings, subject, STATUS_SKIP, "no RDMA port is in use");
    else
        REPORT(findings, subject, STATUS_OK, "%zu of %zu RDMA ports are up", n_up, rdma->count);
}

const struct check check_host_rdma = {
    .manual =
        {
            .summary = "Each InfiniBand or RoCE port that was up still is, at its full rate.",
            .reads = "The state and rate of each port in `/sys/class/infiniband`.",
            .limits = "Never fails. Warns of a port that is down, slower than it has been, or "
                      "gone. One that has never been up is left out.",
            .clears = "By itself, once the port is back. `clear` takes today's ports as right.",
            .action =
                "Check the port's cable and its switch. Jobs that span nodes will fail or crawl.",
        },
    .per = PER_NODE,
    .needs = PROBE_BIT(rdma),
    .judge = judge,
};
