#include "node/world/inventory.h"

#include "common/fields.h"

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

/* Whether a remembered GPU is gone or has lost partitions. Fewer partitions of the same size are a
 * loss, while partitions of another size are a change of mode. */
static bool is_diminished(const struct world *world, const struct kfd_node *remembered) {
    int index = world_find_gpu(world, remembered->address);
    const struct gpu *gpu = index >= 0 ? &world->gpus[index] : NULL;

    return !gpu || !gpu->node ||
           (gpu->node->compute_units == remembered->compute_units &&
            gpu->n_partitions < count_partitions(&world->remembered, gpu->address));
}

/* Adds the live GPUs to the remembered ones, which never shrink. While a GPU is missing they keep
 * their old sequence, since the runners' indices were written for that. */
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
    if (pci)
        COPY_STRING(world->driver_version, driver_version(pci) ?: "");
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

/* The device plugin names a GPU's first partition by its address, so that name is not saved. */
static json_t *write_device(const struct field *field, const void *member) {
    const struct kfd_node *node = (const void *)((const char *)member - field->offset);

    return json_text(node->partition > 0 ? node->device : "");
}

static void read_device(const struct field *field, void *member, const json_t *value,
                        bool same_boot) {
    field_chars.read(field, member, value, same_boot);
}

static const struct field_type field_device = {.write = write_device, .read = read_device};

static const struct field kfd_node_fields[] = {
    FIELD(struct kfd_node, "address", address),
    FIELD_AS(&field_device, struct kfd_node, "device", device, .flags = FIELD_OMIT_EMPTY),
    FIELD(struct kfd_node, "partition", partition),
    FIELD(struct kfd_node, "render_minor", render_minor),
    FIELD(struct kfd_node, "device_id", device_id),
    FIELD(struct kfd_node, "compute_units", compute_units),
    FIELD_HEX(struct kfd_node, "unique_id", unique_id),
    {0},
};

static json_t *write_excused(const struct field *field, const void *member) {
    const struct world *world = member;
    json_t *addresses = json_array();

    FOR_EACH(gpu, world->gpus, world->n_gpus)
        if (gpu->excused)
            json_array_append_new(addresses, json_text(gpu->address));
    return addresses;
}

static void read_excused(const struct field *field, void *member, const json_t *value,
                         bool same_boot) {
    const json_t *address;
    size_t i;

    json_array_foreach(value, i, address) {
        struct gpu *gpu =
            json_is_string(address) ? find_or_add(member, json_string_value(address), 0) : NULL;

        if (gpu)
            gpu->excused = true;
    }
}

/* Lists the addresses of the excused GPUs. Its member is the whole world. */
static const struct field_type field_excused = {.write = write_excused, .read = read_excused};

static const struct field inventory_fields[] = {
    FIELD_ARRAY(struct world, "nodes", remembered.nodes, remembered.count, kfd_node_fields),
    {.key = "excused", .type = &field_excused},
    FIELD(struct world, "mode_changes", n_mode_changes, .flags = FIELD_OMIT_EMPTY),
    FIELD(struct world, "accepts", n_accepts, .flags = FIELD_OMIT_EMPTY),
    {0},
};

json_t *inventory_save(const struct world *world) {
    return fields_write(inventory_fields, world);
}

void inventory_load(struct world *world, const json_t *saved) {
    fields_read(inventory_fields, world, saved);
    FOR_EACH(node, world->remembered.nodes, world->remembered.count) {
        if (node->partition == 0)
            COPY_STRING(node->device, node->address);
        node->partition %= PARTITIONS_MAX;
    }
}
