#include "node/compute/obstacles.h"

bool testing_is_in_use(const struct node *node) {
    const struct settings *settings = node->world.settings;
    const struct compute *compute = &node->world.compute;

    return node->options.periodic && settings->daemon.mode == MODE_ENFORCE &&
           check_is_selected(node, CHECK_gpu_compute, settings) && !compute->is_halted &&
           (settings->compute.enabled == COMPUTE_YES ||
            (settings->compute.enabled == COMPUTE_AUTO && compute->is_armed));
}

bool gpu_is_latched(const struct node *node, const char *address) {
    FOR_EACH(track, node->policy.tracks, node->policy.n_tracks)
        if (track_is_locked(track) && streq(track->check, check_name(CHECK_gpu_compute)) &&
            strstr(track->subject, address))
            return true;
    return false;
}
