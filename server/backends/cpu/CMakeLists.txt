add_subdirectory(${PROJECT_SOURCE_DIR}/kernels/cpu ${PROJECT_BINARY_DIR}/kernels/cpu)

# The AMX kernel stays out of the library, so that the tests can link one built on a model of the tiles.
add_library(jm_cpu_backend OBJECT backend.c host.c job.c packings.c pool.c table.c threads.c)
target_link_libraries(jm_cpu_backend PUBLIC jm_cpu_kernels Threads::Threads)

jm_add_worker(cpu ${PROJECT_SOURCE_DIR}/kernels/cpu/amx.c)
target_link_libraries(jm-worker-cpu PRIVATE jm_cpu_backend)
