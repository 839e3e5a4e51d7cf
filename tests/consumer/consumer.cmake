# The CMakeLists.txt of a strict project that knows Tutti by ROUTE: subdirectory, fetch or installed.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)

find_package(Torch REQUIRED)
add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Werror)

get_cmake_property(cached_before CACHE_VARIABLES)
if(ROUTE STREQUAL "subdirectory")
  add_subdirectory("${TUTTI}" third_party)
elseif(ROUTE STREQUAL "fetch")
  include(FetchContent)
  FetchContent_Declare(tutti GIT_REPOSITORY "file://${TUTTI}" GIT_TAG main)
  FetchContent_MakeAvailable(tutti)
else()
  find_package(tutti 0.1 REQUIRED)
endif()

# CMake itself makes these entries, for any project.
get_cmake_property(cached CACHE_VARIABLES)
list(REMOVE_ITEM cached ${cached_before})
list(FILTER cached EXCLUDE REGEX "^(tutti_(BINARY_DIR|SOURCE_DIR|IS_TOP_LEVEL|DIR)|tutti_.*_LIB_DEPENDS|FETCHCONTENT_.*|GIT_EXECUTABLE|.*PTHREAD.*|FIND_PACKAGE_MESSAGE_DETAILS_Threads)$")
if(cached OR CMAKE_BUILD_TYPE OR CMAKE_CXX_STANDARD OR CMAKE_PROJECT_VERSION)
  message(FATAL_ERROR "Tutti changed the project's settings: ${cached}")
endif()

add_executable(train train.cc)
target_link_libraries(train PRIVATE tutti::dp tutti::sim)
install(TARGETS train)

add_executable(resume EXCLUDE_FROM_ALL resume.cc)
target_link_libraries(resume PRIVATE tutti::train)

add_executable(faster EXCLUDE_FROM_ALL faster.cc)
target_link_libraries(faster PRIVATE tutti::stock)
