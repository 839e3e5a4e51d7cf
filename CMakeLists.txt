# Tutti's libraries for projects that build with CMake. docs/consuming.md shows how to use them.
# Tutti's own tests and programs build with Bazel.
cmake_minimum_required(VERSION 3.22)
# With a VERSION here, CMake would give it to a parent project that has none.
project(tutti LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL)
  set(TUTTI_CUDA AUTO CACHE STRING "Whether Tutti uses CUDA and NCCL: AUTO, ON or OFF")
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release)
  endif()
endif()

include(cmake/torch.cmake)
include(cmake/cuda.cmake)
include(cmake/sources.cmake)
find_package(Threads REQUIRED)

# Headers are included as "tutti/...", whatever the checkout's folder is called.
set(tutti_folders device dp internal kernels train)
file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/include/tutti")
foreach(folder IN LISTS tutti_folders)
  file(CREATE_LINK "${PROJECT_SOURCE_DIR}/${folder}" "${PROJECT_BINARY_DIR}/include/tutti/${folder}" SYMBOLIC)
endforeach()

function(tutti_library name)
  add_library(tutti_${name} STATIC ${ARGN})
  add_library(tutti::${name} ALIAS tutti_${name})
  set_target_properties(tutti_${name} PROPERTIES
    EXPORT_NAME ${name}
    POSITION_INDEPENDENT_CODE ON
    # LibTorch's headers take longer to parse than any of our files, so parse them once.
    UNITY_BUILD ON
    UNITY_BUILD_BATCH_SIZE 0
    # Scanning would turn that off.
    CXX_SCAN_FOR_MODULES OFF
    # The parent project's linters are for its own code.
    CXX_CLANG_TIDY ""
    CXX_CPPCHECK ""
    CXX_INCLUDE_WHAT_YOU_USE "")
  target_compile_features(tutti_${name} PUBLIC cxx_std_20)
  # So are its warnings.
  target_compile_options(tutti_${name} PRIVATE -w)
  target_include_directories(tutti_${name} SYSTEM PUBLIC "$<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>")
  target_link_libraries(tutti_${name} PUBLIC torch PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
  if(NOT PROJECT_IS_TOP_LEVEL)
    set_target_properties(tutti_${name} PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
endfunction()

tutti_library(device ${tutti_device_sources})

tutti_library(sim ${tutti_sim_sources})
target_link_libraries(tutti_sim PUBLIC tutti_device)
# The simulated devices register themselves, so the linker would see no use for them.
target_link_options(tutti_sim INTERFACE "LINKER:--undefined=tutti_sim_anchor")

tutti_library(dp ${tutti_dp_sources})
target_link_libraries(tutti_dp PUBLIC tutti_device)
# Otherwise RecordFunction::inputs() asserts a flag that a released LibTorch never sets.
target_compile_definitions(tutti_dp PRIVATE NDEBUG)
target_include_directories(tutti_dp BEFORE PRIVATE dp/internal/transports/gloo_stand_in)
if(tutti_nccl_library)
  target_sources(tutti_dp PRIVATE ${tutti_nccl_sources})
  target_include_directories(tutti_dp BEFORE PRIVATE "${tutti_nccl_include}")
  target_link_libraries(tutti_dp PRIVATE "${tutti_nccl_library}")
else()
  target_sources(tutti_dp PRIVATE ${tutti_no_nccl_sources})
endif()

# Private: runs kernels on LibTorch's intra-op threads.
tutti_library(threads ${tutti_threads_sources})

tutti_library(train ${tutti_train_sources})
target_link_libraries(tutti_train PUBLIC tutti_dp PRIVATE tutti_threads)
include(cmake/file_formats.cmake)

include(cmake/stock.cmake)

if(PROJECT_IS_TOP_LEVEL)
  include(cmake/install.cmake)
endif()
