# These need no back end, so tests and fuzzers can link them alone.
add_library(jm_validation STATIC plan/description.c plan/bind.c plan/shapes.c plan/overlap.c)
target_link_libraries(jm_validation PUBLIC jm_proto jm_expr)
add_library(jm_scheduler STATIC schedule/scheduler.c)
add_library(jm_limits STATIC memory/limits.c)
target_link_libraries(jm_limits PUBLIC jm_server)

add_library(jm_worker STATIC
  background.c event_loop.c main.c
  ipc/control.c ipc/queue.c ipc/requests.c ipc/ring_server.c
  memory/account.c memory/buffer.c memory/claim.c memory/sharing.c
  plan/kernel_table.c plan/plan.c
  schedule/run.c
  startup/known_answer.c startup/own_job.c startup/rates.c)
target_link_libraries(jm_worker PUBLIC jm_server jm_validation jm_scheduler jm_limits)
