#include "checks/gpu/compute-links.h"

static bool is_well_alone(const struct world *world, const char *address) {
    const struct gpu_record *record = compute_find(&world->compute, address);
    int index = world_find_gpu(world, address);

    return index >= 0 && world->gpus[index].node && record && record->n_failures == 0;
}

bool link_is_bad(const struct world *world, const struct link_record *link) {
    return !result_needs_repeat(&link->last, link->n_failures) &&
           is_well_alone(world, link->reader) && is_well_alone(world, link->peer);
}

static bool stands_for_its_pair(const struct world *world, const struct link_record *link) {
    FOR_EACH(other, world->compute.links, world->compute.n_links)
        if (streq(other->reader, link->peer) && streq(other->peer, link->reader) &&
            other->last.began.wall_usec > link->last.began.wall_usec && link_is_bad(world, other))
            return false;
    return link_is_bad(world, link);
}

static size_t count_bad_pairs(const struct world *world, const char *address) {
    size_t count = 0;

    FOR_EACH(link, world->compute.links, world->compute.n_links)
        count += link_has_end(link, address) && stands_for_its_pair(world, link);
    return count;
}

/* A pair counts against the end that is in more of them. Or two bad GPUs would condemn the rest. */
const struct link_record *links_blame_gpu(const struct world *world, const char *address,
                                          struct text *partners) {
    size_t n_own = count_bad_pairs(world, address), n_blamed = 0;
    const struct link_record *newest = NULL;

    FOR_EACH(link, world->compute.links, world->compute.n_links) {
        const char *other = streq(link->reader, address) ? link->peer : link->reader;

        if (!link_has_end(link, address) || !stands_for_its_pair(world, link) ||
            count_bad_pairs(world, other) > n_own)
            continue;
        n_blamed++;
        text_join(partners, ", ", "%s", other);
        if (!newest || link->last.began.wall_usec > newest->last.began.wall_usec)
            newest = link;
    }
    return n_blamed > 1 ? newest : NULL;
}

bool link_is_to_blame(const struct world *world, const struct link_record *link) {
    _cleanup_text_ struct text unused = {0};

    return stands_for_its_pair(world, link) && !links_blame_gpu(world, link->reader, &unused) &&
           !links_blame_gpu(world, link->peer, &unused);
}
