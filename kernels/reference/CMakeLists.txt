add_library(jm_reference STATIC check.c checker.c compile.c elements.c elementwise.c evaluate.c lazy.c random.c
  range.c ranking.c real.c reduced.c sums.c total.c)
target_link_libraries(jm_reference PUBLIC jm_expr)
