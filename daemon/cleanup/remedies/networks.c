/* The remedy for a finished job's networks. It runs after the containers have gone. The engine
 * refuses to remove a network that a running container uses, which protects other jobs. */
#include "daemon/cleanup/remedies/remedy.h"
#include "probes/docker/client.h"

static void plan(const struct remedy_input *input, struct targets *targets) {
    const struct container_facts *found = facts_containers(&input->subject);

    for (size_t i = 0; found && i < found->n_networks; i++) {
        const struct network *network = &found->networks[i];
        struct claim claim = claim_network(&input->subject, network);

        if (claim.kind == CLAIM_FINISHED)
            targets_add(targets, claim, network->id, "network %s", network->name);
    }
}

static int apply(const struct remedy_input *input, const struct targets *targets,
                 struct work *work) {
    struct docker_client client;

    if (!docker_connect(&input->subject, &client))
        return client.outcome.error ?: -ENOTCONN;
    for (size_t i = 0; i < targets->count; i++) {
        _cleanup_free_ char *path = xasprintf("/networks/%s", targets->items[i].id);

        if (docker_call(&client, "DELETE", path, NULL))
            outcome_set(&work->outcomes[i], OUTCOME_CLEANED, "removed");
        else if (client.outcome.http_status == 404)
            work->outcomes[i].kind = OUTCOME_NEEDLESS;
        else
            outcome_set(&work->outcomes[i], OUTCOME_FAILED, "%s", docker_failure(&client));
    }
    return 0;
}

static bool is_on(const struct settings *settings) {
    return settings->cleanup.networks;
}

const struct remedy remedy_networks = {
    .name = "networks",
    .phase = PHASE_TIDY,
    .needs = PROBE_BIT(containers),
    .as_runner = true,
    .timeout_usec = 2 * USEC_PER_MINUTE,
    .is_on = is_on,
    .plan = plan,
    .apply = apply,
};
