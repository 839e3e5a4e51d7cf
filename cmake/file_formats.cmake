# Gives tutti_train what its parts that read files need: nlohmann/json and zlib. A project that
# lacks them still gets the rest. find_package would leave entries in its cache.
find_path(tutti_json_include nlohmann/json.hpp NO_CACHE)
find_path(tutti_zlib_include zlib.h NO_CACHE)
find_library(tutti_zlib z NO_CACHE)

if(tutti_json_include AND tutti_zlib_include AND tutti_zlib)
  target_sources(tutti_train PRIVATE ${tutti_train_file_sources})
  # Searched last, since those folders may hold another LibTorch or C++ library.
  target_compile_options(tutti_train PRIVATE "-idirafter${tutti_json_include}" "-idirafter${tutti_zlib_include}")
  target_link_libraries(tutti_train PRIVATE "${tutti_zlib}")
else()
  message(STATUS "Tutti: without nlohmann/json and zlib, tutti::train has no weights, checkpoints or Python models")
  target_compile_definitions(tutti_train PUBLIC TUTTI_NO_FILE_FORMATS)
endif()
