add_library(jm_reference STATIC check.c compile.c elements.c evaluate.c random.c range.c real.c sums.c)
target_link_libraries(jm_reference PUBLIC jm_expr)
