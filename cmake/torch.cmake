# Takes the Torch that the project has found, or finds one when Tutti is built alone, and checks its
# version. Sets tutti_torch_version, and tutti_torch_libraries to the folder of its libraries.
include("${CMAKE_CURRENT_LIST_DIR}/torch_version.cmake")

file(READ "${PROJECT_SOURCE_DIR}/internal/base/libtorch.h" supported)
string(REGEX MATCH "OLDEST_LIBTORCH \"([0-9.]+)\".*NEWEST_LIBTORCH \"([0-9.]+)\"" _ "${supported}")
set(oldest "${CMAKE_MATCH_1}")
set(newest "${CMAKE_MATCH_2}")
set(remedy "Set CMAKE_PREFIX_PATH to LibTorch ${oldest} or newer: an unpacked archive, a conda \
prefix, or what `python -c \"import torch; print(torch.utils.cmake_prefix_path)\"` prints.")

if(PROJECT_IS_TOP_LEVEL)
  find_package(Torch QUIET)
  if(NOT TARGET torch)
    message(FATAL_ERROR "Tutti found no Torch. ${remedy}")
  endif()
elseif(NOT TARGET torch)
  # Targets that were imported here would not be visible where the project links them.
  message(FATAL_ERROR "Call find_package(Torch REQUIRED) before you add Tutti. ${remedy}")
endif()

tutti_torch_version(tutti_torch_version)
if(tutti_torch_version VERSION_LESS oldest)
  message(FATAL_ERROR "The Torch in ${Torch_DIR} is ${tutti_torch_version}. ${remedy} Then "
                      "configure in a new build folder, since this one remembers Torch_DIR.")
elseif(tutti_torch_version VERSION_GREATER newest)
  message(WARNING "LibTorch ${tutti_torch_version} is newer than ${newest}, the newest that Tutti "
                  "was tested with. Check your model with dp::verify.")
endif()

get_target_property(library torch LOCATION)
cmake_path(GET library PARENT_PATH tutti_torch_libraries)
