# A wheel cannot hold links, so each library's file takes the place of its soname.
file(REMOVE ${CMAKE_INSTALL_PREFIX}/jm/lib/libjm.so)
file(GLOB_RECURSE paths ${CMAKE_INSTALL_PREFIX}/jm/lib/*)
foreach(path IN LISTS paths)
  if(IS_SYMLINK ${path})
    file(REAL_PATH ${path} target)
    file(RENAME ${target} ${path})
  endif()
endforeach()
