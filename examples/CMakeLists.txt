# A project of its own, which builds three examples as a program of yours would:
#
#   cmake -S examples -B build -DCMAKE_PREFIX_PATH=<LibTorch> && cmake --build build
cmake_minimum_required(VERSION 3.22)
project(examples LANGUAGES CXX)

find_package(Torch REQUIRED)
set(TUTTI "${PROJECT_SOURCE_DIR}/.." CACHE PATH "Tutti's checkout")
add_subdirectory("${TUTTI}" tutti)

add_executable(ppo ppo.cc)
target_link_libraries(ppo PRIVATE tutti::dp tutti::sim)

add_executable(splats splats.cc)
target_link_libraries(splats PRIVATE tutti::train tutti::sim)

# The program links MPI, and Tutti does not.
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI COMPONENTS CXX)
if(MPI_FOUND)
  add_executable(pinn pinn.cc)
  target_link_libraries(pinn PRIVATE tutti::dp tutti::sim MPI::MPI_CXX)
endif()
