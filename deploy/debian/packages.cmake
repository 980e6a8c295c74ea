# One package for each GPU worker, so that the base needs no vendor's library.
set(CPACK_GENERATOR DEB)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_MAINTAINER "The jm project")
set(CPACK_DEBIAN_PACKAGE_SECTION math)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_STRIP_FILES ON)
# This way the service is written with its true prefix, and not the staging folder's.
set(CPACK_SET_DESTDIR ON)
set(CPACK_INSTALL_PREFIX /usr)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
  OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

get_cmake_property(components COMPONENTS)
list(REMOVE_ITEM components cuda ze)
foreach(component ${components})
  string(TOUPPER ${component} name)
  set(CPACK_COMPONENT_${name}_GROUP main)
endforeach()

set(CPACK_DEBIAN_MAIN_PACKAGE_NAME jm)
set(CPACK_DEBIAN_MAIN_DESCRIPTION "The daemon with its CPU worker, jmctl, and the libraries with their headers.")
set(CPACK_DEBIAN_MAIN_PACKAGE_DEPENDS "init-system-helpers, systemd | systemd-sysusers")
set(CPACK_DEBIAN_MAIN_PACKAGE_SUGGESTS "jm-cuda, jm-ze")
set(CPACK_DEBIAN_MAIN_PACKAGE_CONTROL_EXTRA postinst prerm postrm)
list(TRANSFORM CPACK_DEBIAN_MAIN_PACKAGE_CONTROL_EXTRA PREPEND ${CMAKE_CURRENT_LIST_DIR}/)
set(CPACK_DEBIAN_MAIN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

# NVIDIA's libraries come in too many ways for a dependency to name them. Without them the worker is passed over.
set(CPACK_DEBIAN_CUDA_DESCRIPTION "The worker for NVIDIA GPUs. It needs NVIDIA's driver, and the runtime and NVRTC of CUDA ${CUDAToolkit_VERSION_MAJOR}.")
set(CPACK_DEBIAN_CUDA_PACKAGE_DEPENDS "jm (= ${PROJECT_VERSION})")
set(CPACK_DEBIAN_CUDA_PACKAGE_SHLIBDEPS OFF)

set(CPACK_DEBIAN_ZE_DESCRIPTION "The worker for Intel GPUs, through Level Zero.")
set(CPACK_DEBIAN_ZE_PACKAGE_DEPENDS "jm (= ${PROJECT_VERSION})")
set(CPACK_DEBIAN_ZE_PACKAGE_RECOMMENDS "libze-intel-gpu1 | intel-opencl-icd")

include(CPack)
