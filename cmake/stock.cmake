# tutti::stock, which needs Highway and mimalloc. A project that lacks them still gets Tutti's other
# targets. find_package would leave entries in its cache.
find_path(tutti_highway_include hwy/base.h NO_CACHE)
find_library(tutti_highway hwy NO_CACHE)
find_path(tutti_mimalloc_include mimalloc.h PATH_SUFFIXES mimalloc NO_CACHE)
find_library(tutti_mimalloc mimalloc NO_CACHE)
if(tutti_highway_include)
  file(STRINGS "${tutti_highway_include}/hwy/base.h" tutti_recent_highway REGEX "^#define HWY_MINOR ([3-9]|[1-9][0-9])$")
endif()
# Earlier versions do not know all of their own blocks, and some would reach free(). The number's
# first digit is the major version.
if(tutti_mimalloc_include)
  file(STRINGS "${tutti_mimalloc_include}/mimalloc.h" tutti_recent_mimalloc REGEX "^#define MI_MALLOC_VERSION +[3-9]")
endif()

if(NOT tutti_recent_highway OR NOT tutti_highway OR NOT tutti_recent_mimalloc OR NOT tutti_mimalloc)
  message(STATUS "Tutti: without Highway 1.3 or later and mimalloc 3 or later, tutti::stock cannot be used")
  add_library(tutti_stock INTERFACE)
  add_library(tutti::stock ALIAS tutti_stock)
  set_target_properties(tutti_stock PROPERTIES EXPORT_NAME stock)
  target_link_libraries(tutti_stock INTERFACE tutti_device)
  target_compile_definitions(tutti_stock INTERFACE TUTTI_NO_STOCK_KERNELS)
  return()
endif()

tutti_library(stock ${tutti_stock_sources} ${tutti_stock_vector_sources})
target_link_libraries(tutti_stock PRIVATE tutti_device tutti_threads "${tutti_highway}" "${tutti_mimalloc}")
# Highway includes each of these again, by its path, for each instruction set.
set_source_files_properties(${tutti_stock_vector_sources} PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON
  INCLUDE_DIRECTORIES "${PROJECT_SOURCE_DIR}")
# The kernels must be fast in any type of build, as LibTorch's are.
target_compile_options(tutti_stock PRIVATE -O3)

# Only these headers, since their folders may hold another LibTorch or C++ library.
set(headers "${PROJECT_BINARY_DIR}/stock_include")
file(MAKE_DIRECTORY "${headers}")
file(CREATE_LINK "${tutti_highway_include}/hwy" "${headers}/hwy" SYMBOLIC)
file(CREATE_LINK "${tutti_mimalloc_include}/mimalloc.h" "${headers}/mimalloc.h" SYMBOLIC)
target_include_directories(tutti_stock BEFORE PRIVATE "${headers}")
