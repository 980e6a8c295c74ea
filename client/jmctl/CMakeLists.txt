add_library(jm_matrix_files STATIC
  files/archive.c
  files/cell.c
  files/formats.c
  files/market.c
  files/matrix_file.c
  files/member.c
  files/npy.c
  files/number.c
  files/octave.c
  files/safetensors.c
  files/table.c
  files/text.c
)
target_link_libraries(jm_matrix_files PUBLIC jm_reference PRIVATE PkgConfig::JANSSON PkgConfig::ZIP)

add_executable(jmctl
  command.c
  main.c
  prometheus.c
  query.c
  run/run.c
  run/shared_daemon.c
  run/start.c
  selftest.c
  status.c
  submit/arguments.c
  submit/describe.c
  submit/escape.c
  submit/interrupt.c
  submit/load.c
  submit/report.c
  submit/run.c
  submit/save.c
  submit/submit.c
  submit/tensor.c
  submit/text_flags.c
  submit/write.c
)
target_link_libraries(jmctl PRIVATE jm jm_client_core jm_matrix_files jm_selftest PkgConfig::JANSSON)
install(TARGETS jmctl DESTINATION bin COMPONENT base)
