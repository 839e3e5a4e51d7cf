# The tests of the libraries that CMake builds, for `run`.
cmake_minimum_required(VERSION 3.22)
project(arm_tests LANGUAGES CXX)
enable_testing()

get_filename_component(root "${PROJECT_SOURCE_DIR}/../.." ABSOLUTE)
find_package(Threads REQUIRED)
find_package(Torch REQUIRED)
add_subdirectory("${root}" tutti)
file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/include")
file(CREATE_LINK "${root}" "${PROJECT_BINARY_DIR}/include/tutti" SYMBOLIC)

add_library(googletest STATIC "${GOOGLETEST}/googletest/src/gtest-all.cc"
  "${GOOGLETEST}/googlemock/src/gmock-all.cc" "${GOOGLETEST}/googlemock/src/gmock_main.cc")
target_include_directories(googletest PRIVATE "${GOOGLETEST}/googletest" "${GOOGLETEST}/googlemock"
  PUBLIC "${GOOGLETEST}/googletest/include" "${GOOGLETEST}/googlemock/include")

# The tests' own code is not worth optimising. Like the libraries', it is compiled in one piece.
function(add_sources target)
  list(TRANSFORM ARGN PREPEND "${root}/")
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  list(FILTER sources EXCLUDE REGEX "cuda_test")
  target_sources(${target} PRIVATE ${sources})
  target_compile_options(${target} PRIVATE -O0 -w)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endfunction()

add_library(support STATIC)
add_sources(support tests/property/*.cc tests/support/checks.cc tests/support/checksums.cc
  tests/support/devices.cc tests/support/nets.cc tests/support/own_terms.cc tests/support/sharded_training.cc)
find_path(highway hwy/base.h REQUIRED)
find_path(json nlohmann/json.hpp REQUIRED)
target_include_directories(support PUBLIC "${PROJECT_BINARY_DIR}/include" "${highway}" "${json}")
target_link_libraries(support PUBLIC tutti::train tutti::sim googletest Threads::Threads)

function(add_tests name)
  add_executable(${name})
  add_sources(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE support)
  add_test(NAME ${name} COMMAND ${name} "--gtest_filter=-*Cuda*:*MultiGpu*" WORKING_DIRECTORY "${root}")
  # Idle OpenMP threads would spin on the cores that other tests need.
  set_tests_properties(${name} PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive)
endfunction()

add_tests(dp_test dp/*_test.cc)
add_tests(parts_test dp/apply/*_test.cc dp/collective/*_test.cc dp/transfer/*_test.cc)
add_tests(sim_test device/sim_*_test.cc)
add_tests(train_test train/*_test.cc)
add_tests(python_model_test tests/python_models/*_test.cc tests/python_models/agreement.cc)
add_tests(stock_test kernels/stock_test.cc)
add_tests(stock_kernels_test internal/ops/cpu/stock_test.cc internal/ops/cpu/*/stock_test.cc)
target_link_libraries(stock_test PRIVATE tutti::stock)
target_link_libraries(stock_kernels_test PRIVATE tutti::stock)

# It tests a program without the simulated devices.
add_executable(policy_test "${root}/device/policy_test.cc")
target_link_libraries(policy_test PRIVATE tutti::device googletest Threads::Threads)
add_test(NAME policy_test COMMAND policy_test "--gtest_filter=-*Cuda*")

add_executable(rank)
add_sources(rank tests/processes/*.cc)
target_link_libraries(rank PRIVATE support)
foreach(shares IN ITEMS 0 1)
  add_test(NAME ranks_with_shared_memory_${shares} WORKING_DIRECTORY "${root}" COMMAND "${LAUNCH}" --nproc=2 --
    ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:rank> "--gtest_filter=Ranks.*:HostRanks.*:OptimizerRanks.*")
  set_tests_properties(ranks_with_shared_memory_${shares} PROPERTIES PROCESSORS 2
    ENVIRONMENT "TUTTI_SHARED_MEMORY=${shares};TIMEOUT_SECONDS=600")
endforeach()
