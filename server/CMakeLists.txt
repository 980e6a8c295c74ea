# What the supervisor and the workers share.
add_library(jm_server STATIC backends/module_cache.c discard.c log.c)
jm_add_protobuf(jm_server server/control.proto)
target_link_libraries(jm_server PUBLIC jm_proto PkgConfig::UV Threads::Threads)
