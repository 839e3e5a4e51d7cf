# What `cmake --install` writes, for find_package(tutti).
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

install(TARGETS tutti_device tutti_dp tutti_sim tutti_stock tutti_threads tutti_train
        EXPORT tutti INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(FILES LICENSE DESTINATION "${CMAKE_INSTALL_DOCDIR}")
install(DIRECTORY ${tutti_folders} DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}/tutti"
        FILES_MATCHING PATTERN "*.h" REGEX "/(app|decoding|gloo_stand_in|io|job|launcher|models|ops|testdata|trainer)$" EXCLUDE
        REGEX "/(row_random|test_files|transducer_loss).h$" EXCLUDE)

file(READ MODULE.bazel module)
string(REGEX MATCH "\n    version = \"([0-9.]+)\"" _ "${module}")
write_basic_package_version_file(tutti-config-version.cmake VERSION "${CMAKE_MATCH_1}" COMPATIBILITY AnyNewerVersion)
configure_file(cmake/tutti-config.cmake.in tutti-config.cmake @ONLY)

set(package "${CMAKE_INSTALL_LIBDIR}/cmake/tutti")
install(EXPORT tutti NAMESPACE tutti:: FILE tutti-targets.cmake DESTINATION "${package}")
install(FILES cmake/torch_version.cmake "${PROJECT_BINARY_DIR}/tutti-config.cmake"
              "${PROJECT_BINARY_DIR}/tutti-config-version.cmake" DESTINATION "${package}")
