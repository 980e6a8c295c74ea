jm_add_pytest(wheel test_wheel.py)
set_tests_properties(wheel PROPERTIES LABELS plain COST 30) # it is long, so it starts early
