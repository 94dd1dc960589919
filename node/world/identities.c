#include "node/world/identities.h"

#include "common/log.h"
#include "node/compute/results.h"
#include "node/policy/policy-state.h"
#include "node/private.h"

#define ABSENT_GPUS_MAX GPUS_MAX

static const struct field absent_fields[] = {
    FIELD_STRUCT(struct absent_gpu, "identity", identity, gpu_identity_fields),
    FIELD(struct absent_gpu, "latches", latches),
    FIELD(struct absent_gpu, "test", test),
    {0},
};

static const struct field saved_fields[] = {
    FIELD_LIST(struct node, "stays", world.stays.items, world.stays.count, gpu_stay_fields),
    FIELD_LIST(struct node, "absent", absent_gpus.items, absent_gpus.count, absent_fields),
    {0},
};

/* The history's times are cut to the second, so those that they are compared with must be too. */
static uint64_t this_second(const struct node *node) {
    return node->now.wall_usec / USEC_PER_SEC * USEC_PER_SEC;
}

static void forget_absent(struct absent_gpus *absent, size_t index) {
    fields_release(absent_fields, &absent->items[index]);
    memmove(&absent->items[index], &absent->items[index + 1],
            (--absent->count - index) * sizeof(absent->items[0]));
}

static void end_stay(struct node *node, struct gpu_stay *stay) {
    struct absent_gpus *absent = &node->absent_gpus;

    stay->until_wall_usec = this_second(node);
    *ARRAY_APPEND(absent->items, absent->count) =
        (struct absent_gpu){.identity = stay->identity,
                            .latches = policy_take_gpu(&node->policy, stay->address),
                            .test = compute_take_gpu(&node->world.compute, stay->address)};
}

static void forget_oldest_stay(struct gpu_stays *stays) {
    for (size_t i = 0; i < stays->count; i++)
        if (stays->items[i].until_wall_usec) {
            memmove(&stays->items[i], &stays->items[i + 1],
                    (--stays->count - i) * sizeof(stays->items[0]));
            return;
        }
}

static void begin_stay(struct node *node, const char *address,
                       const struct gpu_identity *identity) {
    struct gpu_stays *stays = &node->world.stays;
    struct absent_gpus *absent = &node->absent_gpus;
    struct gpu_stay stay = {.identity = *identity};
    _cleanup_free_ char *name = identity_describe(identity);

    COPY_STRING(stay.address, address);
    FOR_EACH(earlier, stays->items, stays->count)
        if (streq(earlier->address, address) || identity_equal(&earlier->identity, identity))
            stay.since_wall_usec = this_second(node);
    if (stay.since_wall_usec)
        log_info("the GPU at %s is now the one with %s", address, name);
    if (stays->count >= GPU_STAYS_MAX)
        forget_oldest_stay(stays);
    *ARRAY_APPEND(stays->items, stays->count) = stay;

    for (size_t i = absent->count; i-- > 0;)
        if (identity_equal(&absent->items[i].identity, identity)) {
            policy_put_gpu(&node->policy, &node->world, address, absent->items[i].latches);
            compute_put_gpu(&node->world.compute, address, absent->items[i].test);
            forget_absent(absent, i);
        }
}

static const struct gpu_identity *sampled_identity(const struct gpu *gpu) {
    const struct sample *sample = gpu->samples[PROBE_gpu_setup];
    const struct gpu_setup_facts *setup = sample ? sample->facts : NULL;

    return setup && identity_is_known(&setup->identity) ? &setup->identity : NULL;
}

/* Returns NULL unless the GPU has an identity of its own. Two virtual functions of one GPU may show
 * the same, which then tells neither from the other. */
static const struct gpu_identity *own_identity(const struct world *world, const struct gpu *gpu) {
    const struct gpu_identity *identity = sampled_identity(gpu);

    FOR_EACH(other, world->gpus, world->n_gpus)
        if (identity && other != gpu && sampled_identity(other) &&
            identity_equal(sampled_identity(other), identity))
            return NULL;
    return identity;
}

/* A GPU that is missing or cannot be read keeps its stay, and so its latches, until we know more.
 */
static void review_stays(struct node *node, const char *address,
                         const struct gpu_identity *identity) {
    FOR_EACH(stay, node->world.stays.items, node->world.stays.count) {
        bool is_same_part = identity_equal(&stay->identity, identity);

        if (stay->until_wall_usec)
            continue;
        if (is_same_part != streq(stay->address, address))
            end_stay(node, stay);
        else if (is_same_part && *identity->serial)
            COPY_STRING(stay->identity.serial, identity->serial);
    }
}

void identities_update(struct node *node) {
    struct world *world = &node->world;

    /* Until every GPU has been asked, a twin could be taken for a part that has moved. */
    FOR_EACH(gpu, world->gpus, world->n_gpus)
        if (gpu->samples[PROBE_gpu_setup] && gpu->samples[PROBE_gpu_setup]->started_usec == 0)
            return;

    FOR_EACH(gpu, world->gpus, world->n_gpus) {
        const struct gpu_identity *identity = own_identity(world, gpu);

        if (!identity || (gpu->excused && !gpu->node))
            continue;
        review_stays(node, gpu->address, identity);
        if (!stays_current(&world->stays, gpu->address))
            begin_stay(node, gpu->address, identity);
    }
    while (node->absent_gpus.count > ABSENT_GPUS_MAX)
        forget_absent(&node->absent_gpus, 0);
}

void identities_accept(struct node *node) {
    struct world *world = &node->world;

    FOR_EACH(stay, world->stays.items, world->stays.count) {
        int gpu = world_find_gpu(world, stay->address);

        if (!stay->until_wall_usec && (gpu < 0 || !world->gpus[gpu].node))
            end_stay(node, stay);
    }
}

void identities_done(struct node *node) {
    fields_release(saved_fields, node);
}

json_t *identities_save(const struct node *node) {
    return fields_write(saved_fields, node);
}

void identities_load(struct node *node, const json_t *saved) {
    fields_read(saved_fields, node, saved);
}
