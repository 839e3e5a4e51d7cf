# Decides on CUDA and NCCL by TUTTI_CUDA, and says what it chose. If they are on, it sets
# tutti_nccl_include and tutti_nccl_library.
if("${TUTTI_CUDA}" STREQUAL "")
  set(TUTTI_CUDA AUTO)
endif()
string(TOUPPER "${TUTTI_CUDA}" wish)
if(NOT wish MATCHES "^(AUTO|ON|OFF|TRUE|FALSE|YES|NO|1|0)$")
  message(FATAL_ERROR "TUTTI_CUDA is '${TUTTI_CUDA}'; it must be AUTO, ON or OFF.")
endif()

if(NOT wish)
  set(obstacle "TUTTI_CUDA is ${TUTTI_CUDA}")
elseif(NOT TARGET torch_cuda)
  set(obstacle "this Torch has no CUDA")
  set(remedy "Set CMAKE_PREFIX_PATH to a LibTorch with CUDA")
else()
  # c10d's classes embed NCCL's structs, so the copy that this Torch loads comes first.
  set(roots "${tutti_torch_libraries}/../../nvidia/nccl" "${tutti_torch_libraries}/.." ${NCCL_ROOT}
            $ENV{NCCL_ROOT} ${CUDAToolkit_LIBRARY_ROOT} ${CUDA_TOOLKIT_ROOT_DIR})
  # A value from the parent project would end the searches before they start.
  unset(tutti_nccl_include)
  unset(tutti_nccl)
  find_path(tutti_nccl_include nccl.h HINTS ${roots} PATH_SUFFIXES include NO_CMAKE_PATH NO_CACHE)
  # An archive adds a hash to the name, and a wheel only the version.
  file(GLOB bundled "${tutti_torch_libraries}/libnccl-*.so*")
  list(TRANSFORM bundled REPLACE ".*/" "")
  find_library(tutti_nccl NAMES ${bundled} libnccl.so.2 HINTS ${roots} PATH_SUFFIXES lib lib64 NO_CMAKE_PATH NO_CACHE)
  if(tutti_nccl_include AND tutti_nccl)
    set(obstacle "")
  else()
    set(obstacle "NCCL was not found")
    set(remedy "Set NCCL_ROOT to the folder that holds include/nccl.h and lib/libnccl.so.2")
  endif()
endif()

set(tutti_nccl_library "")
if(NOT obstacle)
  set(tutti_nccl_library "${tutti_nccl}")
  message(STATUS "Tutti: LibTorch ${tutti_torch_version}; CUDA and NCCL are on, with ${tutti_nccl}")
elseif(wish AND NOT wish STREQUAL "AUTO")
  message(FATAL_ERROR "TUTTI_CUDA is ${TUTTI_CUDA}, but ${obstacle}. ${remedy}, or set TUTTI_CUDA to OFF.")
elseif(TARGET torch_cuda)
  message(STATUS "Tutti: LibTorch ${tutti_torch_version}; NCCL is off, because ${obstacle}. "
                 "GPUs will exchange gradients by plain copies")
else()
  message(STATUS "Tutti: LibTorch ${tutti_torch_version}; CUDA and NCCL are off, because ${obstacle}")
endif()
