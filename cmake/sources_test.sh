#!/bin/bash
# CMake compiles the files that Bazel does. NCCL's are left to the consumers with CUDA.
set -euo pipefail
sed '/^set(tutti_nccl_sources/,/^)/d' cmake/sources.cmake | grep -o '[^ ]*\.cc$' | sort |
  diff <(sort cmake/bazel_sources.txt) - || {
  echo "Only Bazel compiles the files marked <, and only cmake/sources.cmake lists those marked >"
  exit 1
}
