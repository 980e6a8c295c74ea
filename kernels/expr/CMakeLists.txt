add_library(jm_expr STATIC builder.c complex.c conversions.c functions.c integers.c lexer.c lower.c operators.c parser.c
  scalar.c scope.c values.c)
target_link_libraries(jm_expr PUBLIC jm_types m)
