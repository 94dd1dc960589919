/* Which GPUs are a runner's, as some of them vanish. */
#include "node/world/scope.h"

#include "tests/unit/unit.h"

#define N_GPUS 8

/* `missing` is a mask. */
static void make_node(struct world *world, unsigned missing) {
    world->live.count = world->remembered.count = world->n_gpus = 0;
    world->live_known = true;
    for (unsigned i = 0; i < N_GPUS; i++) {
        struct kfd_node *node = &world->remembered.nodes[world->remembered.count++];
        struct gpu *gpu = &world->gpus[world->n_gpus++];

        *node = (struct kfd_node){.render_minor = 128 + 8 * i, .unique_id = 0x1000 + i};
        PRINT_STRING(node->address, "0000:%02x:00.0", 0x10 + i);
        *gpu = (struct gpu){.remembered = true};
        COPY_STRING(gpu->address, node->address);
        if (missing & BIT(i))
            continue;
        world->live.nodes[world->live.count] = *node;
        gpu->node = &world->live.nodes[world->live.count++];
    }
}

static unsigned selected_mask(const struct world *world, const struct runner *runner) {
    unsigned mask = 0;

    FOR_EACH(index, runner->scope.selected.nodes, runner->scope.selected.count)
        mask |= 1U << world_find_gpu(world, world->live.nodes[*index].address);
    return mask;
}

static unsigned faults_that_count(const struct world *world, const struct runner *runner) {
    struct finding finding = {.traits = TRAIT_OF_GPUS};
    unsigned mask = 0;

    for (unsigned i = 0; i < N_GPUS; i++) {
        COPY_STRING(finding.gpu, world->gpus[i].address);
        mask |= (unsigned)finding_touches(world, &finding, runner) << i;
    }
    return mask;
}

static void test_random_lists_on_nodes_that_lose_gpus(void **state) {
    _cleanup_free_ struct world *world = xcalloc(1, sizeof(*world));
    _cleanup_free_ struct runner *runner = xcalloc(1, sizeof(*runner));
    uint64_t seed = 14;

    for (unsigned round = 0; round < 4000; round++) {
        unsigned meant = 1 + roll_dice(&seed, 255),
                 missing = round % 2 ? 1U << roll_dice(&seed, N_GPUS) : 0;
        bool by_config = roll_dice(&seed, 2);
        _cleanup_text_ struct text list = {0};

        for (unsigned i = 0; i < N_GPUS; i++)
            if (meant & BIT(i))
                text_join(&list, ",", "%u", i);
        make_node(world, missing);
        *runner = (struct runner){0};
        runner_set_id(runner, "");
        settings_init(&runner->settings);
        if (by_config)
            COPY_STRING(runner->settings.runner.gpus, list.data);
        else
            variables_set(&runner->variables, ROCR_VARIABLE, list.data);
        scope_update(world, runner);
        unsigned selected = selected_mask(world, runner);

        /* A fault counts on what it was meant to have and on what it has now, and on nothing else.
         */
        assert_int_equal(faults_that_count(world, runner), meant | selected);
        assert_int_equal(runner->scope.intended.count, __builtin_popcount(meant));
        assert_int_equal(runner->scope.shifted, selected != meant);
        /* ROCm's indices shift past a gap. Root's choice does not, so it gets no neighbour's GPU.
         */
        if (by_config || !missing || missing > meant)
            assert_int_equal(selected, meant & ~missing);
        else
            assert_int_not_equal(selected, meant);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_random_lists_on_nodes_that_lose_gpus)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
