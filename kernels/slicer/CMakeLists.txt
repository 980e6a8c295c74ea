add_library(jm_slicer STATIC slicer.c slicing.c stager.c)
target_link_libraries(jm_slicer PUBLIC jm_types m)
