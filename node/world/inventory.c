#include "node/world/inventory.h"

#include <inttypes.h>

static struct gpu *find_or_add(struct world *world, const char *address, uint32_t device_id) {
    int index = world_find_gpu(world, address);

    if (index >= 0)
        return &world->gpus[index];
    if (world->n_gpus == GPUS_MAX)
        return NULL;

    struct gpu *gpu = &world->gpus[world->n_gpus++];
    *gpu = (struct gpu){.device_id = device_id};
    COPY_STRING(gpu->address, address);
    return gpu;
}

static bool has_live_twin(const struct world *world, uint32_t device_id) {
    FOR_EACH(node, world->live.nodes, world->live.count)
        if (node->device_id == device_id)
            return true;
    return false;
}

static void add_from_bus(struct world *world, const struct pci_facts *pci) {
    FOR_EACH(found, pci->gpus, pci->count) {
        struct gpu *gpu = find_or_add(world, found->address, found->device_id);
        bool foreign = *found->driver && !streq(found->driver, "amdgpu");

        /* An old or integrated display chip beside the compute GPUs is not expected in KFD. */
        if (gpu && !gpu->node)
            gpu->has_other_use =
                foreign ||
                (found->is_display && !gpu->remembered && world->live.count > 0 &&
                 !gpu_model_find(found->device_id) && !has_live_twin(world, found->device_id));
    }
}

static void list_gpus(struct world *world, const struct pci_facts *pci) {
    _cleanup_free_ struct gpu *before = xmemdup(world->gpus, sizeof(world->gpus));
    size_t n_before = world->n_gpus;

    world->n_gpus = 0;
    FOR_EACH(node, world->live.nodes, world->live.count) {
        struct gpu *gpu = find_or_add(world, node->address, node->device_id);
        if (!gpu)
            continue;
        gpu->node = gpu->node ? gpu->node : node;
        gpu->n_partitions++;
        gpu->seen = true;
    }
    FOR_EACH(node, world->remembered.nodes, world->remembered.count) {
        struct gpu *gpu = find_or_add(world, node->address, node->device_id);
        if (gpu)
            gpu->remembered = true;
    }
    if (pci)
        add_from_bus(world, pci);

    FOR_EACH(old, before, n_before) {
        struct gpu *gpu = old->excused || world_find_gpu(world, old->address) >= 0
                              ? find_or_add(world, old->address, old->device_id)
                              : NULL;
        if (!gpu || gpu->node)
            continue;
        gpu->excused = old->excused;
        gpu->seen = old->seen && world->live.count > 0;
    }
}

static bool bus_and_kfd_agree(const struct world *world, const struct pci_facts *pci,
                              const struct topology_facts *kfd) {
    size_t n_in_both = 0;

    if (!pci || !kfd || !pci->bus_listed || pci->mishap.error || kfd->mishap.error ||
        kfd->n_denied > 0)
        return false;
    FOR_EACH(found, pci->gpus, pci->count) {
        int index = world_find_gpu(world, found->address);
        if (index < 0 || !(world->gpus[index].node || world->gpus[index].has_other_use ||
                           world->gpus[index].excused))
            return false;
        n_in_both += world->gpus[index].node != NULL;
    }
    return n_in_both == world_count_live_gpus(world);
}

static size_t count_partitions(const struct topology *topology, const char *address) {
    size_t count = 0;

    FOR_EACH(node, topology->nodes, topology->count)
        count += streq(node->address, address);
    return count;
}

static void append_gpu(struct topology *target, const struct topology *source,
                       const char *address) {
    FOR_EACH(node, source->nodes, source->count)
        if (streq(node->address, address) && target->count < KFD_NODES_MAX)
            target->nodes[target->count++] = *node;
}

/* Fewer partitions of the same size are a loss. Those of another size are a change of mode. */
static bool is_diminished(const struct world *world, const struct kfd_node *remembered) {
    int index = world_find_gpu(world, remembered->address);
    const struct gpu *gpu = index >= 0 ? &world->gpus[index] : NULL;

    return !gpu || !gpu->node ||
           (gpu->node->compute_units == remembered->compute_units &&
            gpu->n_partitions < count_partitions(&world->remembered, gpu->address));
}

/* What we remember grows, and never shrinks. While something is missing it keeps its old order,
 * since that is the order that the runners' indices were written for. */
static void learn(struct world *world) {
    _cleanup_free_ struct topology *merged = xcalloc(1, sizeof(*merged));
    bool any_diminished = false;

    FOR_EACH(node, world->remembered.nodes, world->remembered.count) {
        if (count_partitions(merged, node->address) > 0)
            continue;

        bool diminished = is_diminished(world, node);
        append_gpu(merged, diminished ? &world->remembered : &world->live, node->address);
        any_diminished |= diminished;
        world->n_mode_changes +=
            !diminished && world->gpus[world_find_gpu(world, node->address)].node->compute_units !=
                               node->compute_units;
    }
    FOR_EACH(gpu, world->gpus, world->n_gpus)
        if (gpu->node && !gpu->remembered) {
            append_gpu(merged, &world->live, gpu->address);
            gpu->remembered = true;
        }
    world->remembered = any_diminished ? *merged : world->live;
}

void inventory_update(struct world *world) {
    struct subject subject = subject_of_node(world);
    const struct topology_facts *kfd = facts_topology(&subject);
    const struct pci_facts *pci = facts_pci(&subject);

    /* A node that could not be read would shift the others, so the last whole reading stands. */
    if (kfd && (!kfd->mishap.error || !world->live_known)) {
        world->live = kfd->topology;
        world->live_known = !kfd->mishap.error;
    }
    list_gpus(world, pci);
    if (bus_and_kfd_agree(world, pci, kfd))
        learn(world);
}

void inventory_accept(struct world *world) {
    world->n_accepts++;
    world->remembered = world->live;
    FOR_EACH(gpu, world->gpus, world->n_gpus)
        gpu->excused = !gpu->node;
}

json_t *inventory_save(const struct world *world) {
    json_t *nodes = json_array(), *excused = json_array();

    /* The id is text because jansson has no integers above INT64_MAX. */
    FOR_EACH(node, world->remembered.nodes, world->remembered.count)
        json_array_append_new(
            nodes, json_pack("{ss so* si si si si so}", "address", node->address, "device",
                             node->partition > 0 && *node->device ? json_text(node->device) : NULL,
                             "partition", node->partition, "render_minor", node->render_minor,
                             "device_id", node->device_id, "compute_units", node->compute_units,
                             "unique_id", json_textf("%016" PRIx64, node->unique_id)));
    FOR_EACH(gpu, world->gpus, world->n_gpus)
        if (gpu->excused)
            json_array_append_new(excused, json_text(gpu->address));
    json_t *saved = must(json_pack("{so so}", "nodes", nodes, "excused", excused));
    if (world->n_mode_changes || world->n_accepts)
        json_object_update_new(saved,
                               json_pack("{so so}", "mode_changes", json_u64(world->n_mode_changes),
                                         "accepts", json_u64(world->n_accepts)));
    return saved;
}

void inventory_load(struct world *world, const json_t *saved) {
    const json_t *item;
    size_t i;

    world->n_mode_changes = json_get_u64(saved, "mode_changes");
    world->n_accepts = json_get_u64(saved, "accepts");
    json_array_foreach(json_object_get(saved, "nodes"), i, item) {
        if (world->remembered.count == KFD_NODES_MAX)
            break;

        struct kfd_node *node = &world->remembered.nodes[world->remembered.count++];
        COPY_STRING(node->address, json_get_string(item, "address"));
        COPY_STRING(node->device, json_get_u64(item, "partition") > 0
                                      ? json_get_string(item, "device")
                                      : json_get_string(item, "address"));
        node->partition = (uint32_t)json_get_u64(item, "partition") % PARTITIONS_MAX;
        node->render_minor = (uint32_t)json_get_u64(item, "render_minor");
        node->device_id = (uint32_t)json_get_u64(item, "device_id");
        node->compute_units = (uint32_t)json_get_u64(item, "compute_units");
        parse_u64(json_get_string(item, "unique_id"), 16, &node->unique_id);
    }
    json_array_foreach(json_object_get(saved, "excused"), i, item) {
        struct gpu *gpu =
            json_is_string(item) ? find_or_add(world, json_string_value(item), 0) : NULL;
        if (gpu)
            gpu->excused = true;
    }
}
