add_executable(jmd budget.c cache.c client.c connections.c device.c inventory.c kind.c listener.c main.c
  options.c process.c requests.c status.c worker.c)
jm_add_protobuf(jmd server/supervisor/cache.proto)
target_link_libraries(jmd PRIVATE jm_server PkgConfig::SYSTEMD m)
target_compile_definitions(jmd PRIVATE JM_WORKERS_FROM_PROGRAM="../${JM_WORKER_FOLDER}")
install(TARGETS jmd DESTINATION bin COMPONENT daemon)
