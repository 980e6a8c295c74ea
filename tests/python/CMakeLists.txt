# One run, so that the wheel is built once. It holds its own libjm, which no sanitizer would see.
jm_add_pytest(python .)
set_tests_properties(python PROPERTIES LABELS plain COST 30) # it is long, so it starts early
