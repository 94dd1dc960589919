/* docker.leftovers: what has piled up in the engine. Networks matter because the engine's address
 * pools can run out. */
#include <inttypes.h>

#include "checks/docker/usage.h"
#include "checks/ownership.h"

/* The warning comes early, since the host's routes take slots too and we cannot count those. */
#define POOL_WARN_PERCENT 80

struct pool_use {
    uint64_t used, capacity;
};

static struct pool_use count_pool(const struct subject *subject) {
    /* Docker's default pools are 172.17.0.0 to 172.31.0.0 in /16, and 192.168.0.0/16 in /20. */
    static const struct address_pool defaults[] = {{0xac110000, 16, 16},
                                                   {0xac120000, 15, 16},
                                                   {0xac140000, 14, 16},
                                                   {0xac180000, 13, 16},
                                                   {0xc0a80000, 16, 20}};
    const struct container_facts *found = facts_containers(subject);
    const struct docker_info_facts *engine = facts_docker_info(subject);
    struct pool_use use = {0};

    if (!engine || !engine->described || engine->podman)
        return use;
    FOR_EACH(pool, engine->n_pools ? engine->pools : defaults,
             engine->n_pools ?: ELEMENTSOF(defaults)) {
        use.capacity += BIT(pool->network_prefix - pool->prefix);
        FOR_EACH(subnet, found->subnets, found->n_subnets)
            use.used += (*subnet ^ pool->base) >> (32 - pool->prefix) == 0;
    }
    return use;
}

/* Containers go by their ids, since anybody may read a finding and a name may be private. */
static void describe_leftovers(const struct subject *subject, struct text *text) {
    const struct container_facts *found = facts_containers(subject);
    const struct container *left = NULL, *stuck = NULL;
    size_t n_left = 0, n_stuck = 0, n_networks = 0;

    FOR_EACH(container, found->containers, found->count) {
        if (container->stuck && n_stuck++ == 0)
            stuck = container;
        if (!container->stuck && claim_container(subject, container).kind == CLAIM_FINISHED &&
            n_left++ == 0)
            left = container;
    }
    FOR_EACH(network, found->networks, found->n_networks)
        n_networks += claim_network(subject, network).kind == CLAIM_FINISHED;

    if (stuck)
        text_join(text, "; ", "%zu container%s dead or stuck in removal (%.12s%s)", n_stuck,
                  plural(n_stuck), stuck->id, n_stuck > 1 ? ", ..." : "");
    if (left)
        text_join(text, "; ", "%zu container%s left by finished jobs (%.12s%s)", n_left,
                  plural(n_left), left->id, n_left > 1 ? ", ..." : "");
    if (n_networks)
        text_join(text, "; ", "%zu network%s left by finished jobs", n_networks,
                  plural(n_networks));
}

static void judge(const struct subject *subject, struct findings *findings) {
    const struct container_facts *found = facts_containers(subject);
    const struct docker_outcome *outcome = &found->outcome;
    _cleanup_text_ struct text text = {0};

    if (outcome->kind == DOCKER_UNREACHABLE || outcome->kind == DOCKER_REFUSED ||
        outcome->kind == DOCKER_UNASKED) {
        REPORT(findings, subject, STATUS_UNKNOWN,
               "the engine does not list its containers and networks");
        return;
    }
    if (outcome->kind != DOCKER_ANSWERED) {
        REPORT(findings, subject, STATUS_SKIP, "there is no engine to ask");
        return;
    }

    struct pool_use pool = count_pool(subject);
    bool is_full = pool.capacity && pool.used >= pool.capacity;
    if (pool.capacity && 100 * pool.used >= POOL_WARN_PERCENT * pool.capacity)
        text_addf(&text, "%" PRIu64 " of %" PRIu64 " network address ranges are taken%s", pool.used,
                  pool.capacity, is_full ? ", so no job can make a network" : "");
    describe_leftovers(subject, &text);
    if (text.length == 0) {
        REPORT(findings, subject, STATUS_OK, "nothing is left behind among %zu container%s",
               found->n_listed, plural(found->n_listed));
        return;
    }
    finding_advise(REPORT(findings, subject, is_full ? STATUS_FAIL : STATUS_WARN, "%s", text.data),
                   "See `docker ps -a` and `docker network ls`. A container that cannot be "
                   "removed usually has a process stuck in the GPU driver: reboot.")
        ->may_pass = true;
}

const struct check check_docker_leftovers = {
    .manual =
        {
            .summary = "Finished jobs have left nothing in Docker, and a network can be made.",
            .reads = "The containers and networks of the runner's engine, and its address pools: "
                     "31 ranges, unless `default-address-pools` is set. On a node with more than 8 "
                     "runners, they take turns between jobs.",
            .limits = "Fails when every range is taken. Warns from 80% on, since the host's own "
                      "routes can take ranges too. Warns of a finished job's containers and "
                      "networks, and of any container that is dead or stuck in removal.",
            .clears = "By itself, once they are removed; a job waits for that.",
            .action = "Remove what cleanup could not trace to a job. A container that cannot be "
                      "removed needs a reboot.",
        },
    .per = PER_RUNNER,
    .needs = PROBE_BIT(containers),
    .uses = PROBE_BIT(docker_info),
    .exemption = exempt_without_docker,
    .judge = judge,
};
