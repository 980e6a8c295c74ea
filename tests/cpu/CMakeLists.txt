set(amx_source ${PROJECT_SOURCE_DIR}/kernels/cpu/amx.c)

# The same worker with a model in place of the tile instructions, for `jmd --worker-dir`.
add_executable(jm-worker-cpu-model ${amx_source})
target_compile_definitions(jm-worker-cpu-model PRIVATE TILE_INSTRUCTIONS="tests/cpu/tile_model.h")
target_link_libraries(jm-worker-cpu-model PRIVATE jm_worker jm_cpu_backend)
set_target_properties(jm-worker-cpu-model PROPERTIES
  OUTPUT_NAME jm-worker-cpu RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/model)

jm_add_pytest(cpu test_cpu.py)
jm_add_test(cpu_jobs DAEMON SOURCES test_jobs.c LIBRARIES jm)
jm_add_test(cpu_blocking SOURCES test_blocking.c ${amx_source} LIBRARIES jm_cpu_kernels)
jm_add_test(cpu_pauses SOURCES test_pauses.c ${amx_source} LIBRARIES jm_cpu_kernels)
jm_add_test(cpu_orders SOURCES test_orders.c trial.c LIBRARIES jm_cpu_kernels)
jm_add_test(cpu_stages SOURCES test_stages.c trial.c ${amx_source} LIBRARIES jm_cpu_kernels)
target_compile_definitions(test_cpu_stages PRIVATE TILE_INSTRUCTIONS="tests/cpu/tile_model.h")
jm_add_test(cpu_pool SOURCES test_pool.c ${PROJECT_SOURCE_DIR}/server/backends/cpu/pool.c
  ${PROJECT_SOURCE_DIR}/server/backends/cpu/threads.c LIBRARIES jm_proto Threads::Threads m)
jm_add_test(cpu_cgroup SOURCES test_cgroup.c LIBRARIES jm_proto)

set(cgroups ${CMAKE_CURRENT_BINARY_DIR}/cgroups)
file(WRITE ${cgroups}/nested.list "0::/outer/inner\n")
file(WRITE ${cgroups}/outer/cpu.max "250000 100000\n")
file(WRITE ${cgroups}/outer/inner/cpu.max "800000 100000\n")
file(WRITE ${cgroups}/outer/memory.max "4294967296\n")
file(WRITE ${cgroups}/outer/inner/memory.max "max\n")
file(WRITE ${cgroups}/unlimited.list "0::/free\n")
file(WRITE ${cgroups}/free/cpu.max "max 100000\n")
file(WRITE ${cgroups}/version-1.list "6:memory:/job\n5:cpuset:/outer\n4:cpu,cpuacct:/job\n")
file(WRITE ${cgroups}/cpu/cpu.cfs_quota_us "-1\n")
file(WRITE ${cgroups}/cpu/job/cpu.cfs_quota_us "50000\n")
file(WRITE ${cgroups}/cpu/job/cpu.cfs_period_us "100000\n")
file(WRITE ${cgroups}/memory/memory.limit_in_bytes "9223372036854771712\n")
file(WRITE ${cgroups}/memory/job/memory.limit_in_bytes "1048576\n")
