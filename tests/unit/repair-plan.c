/* The choice of a repair's next action, on a node with two hives of two GPUs. */
#include "node/policy/repair-plan.h"

#include "tests/unit/unit.h"

static const struct kfd_node nodes[] = {
    {.hive_id = 1}, {.hive_id = 1}, {.hive_id = 2}, {.hive_id = 2}};
static struct world world;

static int make_world(void **state) {
    for (; world.n_gpus < ELEMENTSOF(nodes); world.n_gpus++) {
        PRINT_STRING(world.gpus[world.n_gpus].address, "0000:0%u:00.0",
                     (unsigned)world.n_gpus % 10);
        world.gpus[world.n_gpus].node = &nodes[world.n_gpus];
    }
    return 0;
}

/* A GPU of -1 makes a fault that names none. */
static struct finding fault(int gpu, enum cure cure) {
    struct finding finding = {.status = STATUS_FAIL, .cure = cure, .traits = TRAIT_OF_GPUS};

    COPY_STRING(finding.gpu, gpu < 0 ? "" : world.gpus[gpu].address);
    return finding;
}

static void expect(struct repair_query query, struct finding a, struct finding b,
                   enum repair_action action, uint64_t sick) {
    query.world = &world;
    query.findings = &(struct findings){.items = (struct finding[]){a, b}, .count = 2};
    query.gpu = query.gpu ?: "";
    struct repair_plan plan = repair_plan(&query);

    assert_int_equal(plan.action, action);
    if (action != REPAIR_NOTHING)
        assert_int_equal(plan.sick, sick);
}

static const struct repair_query reset_only = {.resettable = 0xf},
                                 both = {.resettable = 0xf, .may_reboot = true};
static const struct finding none;

static void test_each_sick_hive_is_reset_once(void **state) {
    struct repair_query named = {.resettable = 0xf, .gpu = world.gpus[3].address};

    expect(both, fault(1, CURE_RESET), fault(3, CURE_RESET), REPAIR_RESET, 0xa);
    expect(both, fault(1, CURE_RESET), fault(-1, CURE_RESET), REPAIR_RESET, 0x2);
    expect(both, fault(-1, CURE_RESET), none, REPAIR_RESET, 0xf);
    expect(named, fault(1, CURE_RESET), fault(3, CURE_RESET), REPAIR_RESET, 0x8);
    assert_int_equal(first_of_each_hive(&world, 0xe), 0x6);
}

static void test_worse_fault_bars_the_reset_of_its_hive(void **state) {
    struct finding held = fault(1, CURE_REBOOT), leak = fault(1, CURE_REBOOT);

    held.is_of_held_gpu = true;
    leak.traits |= TRAIT_OF_VRAM;
    expect(reset_only, fault(0, CURE_RESET), fault(1, CURE_REBOOT), REPAIR_NOTHING, 0);
    expect(reset_only, fault(0, CURE_RESET), fault(1, CURE_PERSON), REPAIR_NOTHING, 0);
    expect(reset_only, fault(0, CURE_RESET), held, REPAIR_NOTHING, 0);
    expect(reset_only, fault(0, CURE_RESET), fault(2, CURE_REBOOT), REPAIR_RESET, 0x1);
    expect(both, fault(0, CURE_RESET), leak, REPAIR_RESET, 0x1);
    expect(both, fault(0, CURE_RESET), fault(1, CURE_DRIVER), REPAIR_NOTHING, 0);
}

static void test_reboot_and_command_come_only_where_less_will_not_do(void **state) {
    struct repair_query no_reset = {.may_reboot = true}, all = both;
    struct finding worn = fault(0, CURE_PERSON);

    all.may_run_command = worn.is_fresh_latch = true;
    expect(both, fault(0, CURE_RESET), fault(2, CURE_REBOOT), REPAIR_REBOOT, 0x5);
    expect(both, fault(0, CURE_REBOOT), fault(1, CURE_DRIVER), REPAIR_REBOOT, 0x1);
    expect(no_reset, fault(0, CURE_RESET), none, REPAIR_REBOOT, 0x1);
    expect(both, worn, fault(2, CURE_NONE), REPAIR_NOTHING, 0);
    expect(all, worn, none, REPAIR_COMMAND, 0x1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_sick_hive_is_reset_once),
        cmocka_unit_test(test_worse_fault_bars_the_reset_of_its_hive),
        cmocka_unit_test(test_reboot_and_command_come_only_where_less_will_not_do),
    };

    return cmocka_run_group_tests(tests, make_world, NULL);
}
