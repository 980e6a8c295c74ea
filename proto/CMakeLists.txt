add_library(jm_types STATIC failure.c types.c)

add_library(jm_proto STATIC cgroup.c channel.c extent.c graph.c message.c)
jm_add_protobuf(jm_proto proto/jm.proto)
# The generated code has assertions, and libjm must never abort.
target_compile_definitions(jm_proto PRIVATE NDEBUG)
target_link_libraries(jm_proto PUBLIC jm_types PkgConfig::PROTOBUF_C)
