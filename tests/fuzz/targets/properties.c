/* A KFD node's properties. */
#include <assert.h>

#include "probes/gpu/models.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct subject subject = fuzz_gpu();

    fuzz_write("sys/class/kfd/kfd/topology/nodes/0/properties", data, size);
    fuzz_write("sys/class/kfd/kfd/topology/nodes/0/mem_banks/0/properties", data, size);
    _cleanup_free_ struct topology_facts *kfd = fuzz_probe(PROBE_topology, &subject);
    FOR_EACH(node, kfd->topology.nodes, kfd->topology.count) {
        assert(node->partition < PARTITIONS_MAX);
        gpu_arch(node->gfx_version);
    }
    return 0;
}
