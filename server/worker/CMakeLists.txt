# These need no back end, so tests and fuzzers can link them alone.
add_library(jm_validation STATIC form.c form_bind.c form_shapes.c overlap.c)
target_link_libraries(jm_validation PUBLIC jm_proto jm_expr)
add_library(jm_scheduler STATIC scheduler.c)
add_library(jm_limits STATIC limits.c)
target_link_libraries(jm_limits PUBLIC jm_server)

add_library(jm_worker STATIC
  account.c buffer.c chore.c claim.c dispatch.c intake.c kernel_table.c known_answer.c main.c orders.c own_job.c plan.c queue.c
  rates.c requests.c run.c sharing.c)
target_link_libraries(jm_worker PUBLIC jm_server jm_validation jm_scheduler jm_limits)
