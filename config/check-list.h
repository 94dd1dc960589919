/* The table of checks, in the report's sequence. Each CHECK is defined in checks/ as
 * check_<symbol>; its reach says whether one runner may have a mode of its own for it. */
#pragma once

#define CHECK_LIST(CHECK)                                  \
    CHECK(gpu_driver, "gpu.driver", REACH_NODE)            \
    CHECK(gpu_inventory, "gpu.inventory", REACH_NODE)      \
    CHECK(gpu_partition, "gpu.partition", REACH_NODE)      \
    CHECK(gpu_open, "gpu.open", REACH_NODE)                \
    CHECK(gpu_compute, "gpu.compute", REACH_NODE)          \
    CHECK(gpu_access, "gpu.access", REACH_ENV)             \
    CHECK(gpu_visibility, "gpu.visibility", REACH_ENV)     \
    CHECK(gpu_memory, "gpu.memory", REACH_NODE)            \
    CHECK(gpu_ras, "gpu.ras", REACH_NODE)                  \
    CHECK(gpu_kernel, "gpu.kernel", REACH_NODE)            \
    CHECK(gpu_hangs, "gpu.hangs", REACH_NODE)              \
    CHECK(gpu_link, "gpu.link", REACH_NODE)                \
    CHECK(gpu_sensors, "gpu.sensors", REACH_NODE)          \
    CHECK(gpu_tuning, "gpu.tuning", REACH_NODE)            \
    CHECK(rocm_install, "rocm.install", REACH_NODE)        \
    CHECK(disk_space, "disk.space", REACH_ENV)             \
    CHECK(disk_inodes, "disk.inodes", REACH_ENV)           \
    CHECK(disk_writable, "disk.writable", REACH_ENV)       \
    CHECK(workspace_owner, "workspace.owner", REACH_ENV)   \
    CHECK(docker_engine, "docker.engine", REACH_ENV)       \
    CHECK(docker_container, "docker.container", REACH_ENV) \
    CHECK(docker_leftovers, "docker.leftovers", REACH_ENV) \
    CHECK(docker_config, "docker.config", REACH_ENV)       \
    CHECK(runner_service, "runner.service", REACH_ENV)     \
    CHECK(runner_env, "runner.env", REACH_ENV)             \
    CHECK(runner_results, "runner.results", REACH_NODE)    \
    CHECK(host_clock, "host.clock", REACH_NODE)            \
    CHECK(host_limits, "host.limits", REACH_NODE)          \
    CHECK(host_tuning, "host.tuning", REACH_NODE)          \
    CHECK(host_rdma, "host.rdma", REACH_NODE)              \
    CHECK(site, "site", REACH_NODE)

#define CHECK_ENUMERATOR(symbol, name, reach) CHECK_##symbol,
enum check_id {
    CHECK_LIST(CHECK_ENUMERATOR) CHECK_COUNT
};
#undef CHECK_ENUMERATOR

#define SITE_CHECK_PREFIX "site."
