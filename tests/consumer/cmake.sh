#!/usr/bin/env bash
# The consumers that build with CMake, for `run`.

: "${root:?the checkout}" "${work:?a scratch folder}" "${base:?the pinned tools}" "${with_train:?true or false}"

# configures SOURCE BUILD OPTION...
configures() {
  rm -rf "$2"
  "$cmake" -S "$1" -B "$2" -G Ninja -DCMAKE_MAKE_PROGRAM="${cmake%/*}/ninja" "${@:3}" >"$work/log" 2>&1
}

# The same for every route and compiler, so it runs once.
check_cmake_messages() {
  local tutti=("$work/tutti" "$work/build")
  fails_with "found no Torch.*Set CMAKE_PREFIX_PATH" configures "${tutti[@]}" -DCMAKE_DISABLE_FIND_PACKAGE_Torch=ON
  fails_with "is 2.1\..*Set CMAKE_PREFIX_PATH" configures "${tutti[@]}" -DCMAKE_PREFIX_PATH="$(fake_libtorch 2 1)"
  fails_with "this Torch has no CUDA.*TUTTI_CUDA to OFF" configures "${tutti[@]}" -DCMAKE_PREFIX_PATH="$(fake_libtorch 2 10)" -DTUTTI_CUDA=ON
  mkdir -p "$work/early"
  printf '%s\n' 'cmake_minimum_required(VERSION 3.22)' 'project(early CXX)' 'add_subdirectory(../tutti tutti)' >"$work/early/CMakeLists.txt"
  fails_with "Call find_package.Torch REQUIRED. before" configures "$work/early" "$work/build"
  warns_once configures "${tutti[@]}" -DCMAKE_PREFIX_PATH="$(fake_libtorch 9 0)"
}

# Two ranks, since only they reach Gloo.
runs_on_two_ranks() {
  (cd "$root" && ./bazelw run --noshow_progress //dp:launch -- --nproc=2 -- "$1" cpu) >&2
}

# builds_examples PREFIXES OPTION...: a copy of their folder is a project of its own.
builds_examples() {
  local mpich built=$work/examples_build
  mpich=$("$root/bazel/env/install" mpich)
  rm -rf "$work/examples"
  cp -r "$root/examples" "$work/examples"
  MPICH_CXX=g++ configures "$work/examples" "$built" "${@:2}" -DCMAKE_PREFIX_PATH="$1" -DMPI_HOME="$mpich" || die "$(cat "$work/log")"
  "$cmake" --build "$built"
  runs_on_two_ranks "$built/ppo"
  "$built/splats" "$(mktemp -dp "$work")" 3xcpu
  UCX_TLS=sm,self MPIEXEC_TIMEOUT=120 "$mpich/bin/mpiexec" -iface lo -n 3 "$built/pinn" cpu </dev/null
}

# with_cmake ROUTE cmake COMPILER LIBTORCH CUDA: prints what the program did.
with_cmake() {
  local cmake prefixes options choice=off project=$work/cmake_project
  cmake=$("$root/bazel/env/install" cmake)/bin/cmake
  if [[ -z ${checked_cmake:-} ]]; then check_cmake_messages; fi
  checked_cmake=true
  prefixes=$(libtorch_root "$4")
  if $with_train; then
    # The pinned nlohmann/json, zlib, Highway and mimalloc, without the rest of their prefix.
    mkdir -p "$work"/formats/{include,lib}
    ln -sf "$base"/include/{nlohmann,zlib.h,zconf.h,hwy,mimalloc.h} "$work/formats/include"
    ln -sf "$base"/lib/lib{z,hwy,mimalloc}.so* "$work/formats/lib"
    prefixes+=";$work/formats"
  fi
  # Conda's LibTorch and its Clang each bring a libstdc++ that is newer than the system's.
  options=(-DCMAKE_CXX_COMPILER=g++ -DCMAKE_EXE_LINKER_FLAGS="-Wl,--allow-shlib-undefined")
  [[ $3 == gcc ]] || options=(-DCMAKE_CXX_COMPILER="$base/bin/clang++" -DCMAKE_EXE_LINKER_FLAGS="-Wl,-rpath,$base/lib")
  if [[ $4 == wheel ]]; then
    type -P nvcc >/dev/null || die "the wheel's own CMake package needs a CUDA toolkit with nvcc on the PATH"
    options+=(-DTORCH_CUDA_ARCH_LIST=8.0 -DCMAKE_CUDA_COMPILER="$(type -P nvcc)")
    if [[ -n $5 ]]; then choice=on; else options+=(-DTUTTI_CUDA=OFF); fi
  fi
  chose() { grep -qE "Tutti: LibTorch .*NCCL (is|are) $choice" "$work/log" || die "NCCL is not $choice: $(cat "$work/log")"; }

  if [[ $1 == installed ]]; then
    rm -rf "$work/installed"
    configures "$work/tutti" "$work/build" "${options[@]}" -DCMAKE_PREFIX_PATH="$prefixes" || die "$(cat "$work/log")"
    chose
    "$cmake" --build "$work/build" >&2
    "$cmake" --install "$work/build" --prefix "$work/installed" >/dev/null
  fi
  mkdir -p "$project"
  cp "$root"/tests/consumer/{train,resume,faster}.cc "$project"
  cp "$root/tests/consumer/consumer.cmake" "$project/CMakeLists.txt"
  options+=(-DROUTE="$1" -DTUTTI="$work/tutti")
  if [[ $1 == installed ]]; then
    fails_with "was built with LibTorch" configures "$project" "$work/build" "${options[@]}" \
      -DCMAKE_PREFIX_PATH="$(fake_libtorch 9 0);$work/installed"
  fi
  configures "$project" "$work/build" "${options[@]}" -DCMAKE_PREFIX_PATH="$prefixes;$work/installed" || die "$(cat "$work/log")"
  [[ $1 == installed ]] || chose
  "$cmake" --build "$work/build" >&2

  if $with_train; then
    "$cmake" --build "$work/build" --target resume faster >&2
    "$work/build/faster" >&2
    "$work/build/resume" "$(mktemp -dp "$work")" >&2
  fi

  if $with_train && [[ $1 == subdirectory ]]; then builds_examples "$prefixes" "${options[@]}" >&2; fi

  rm -rf "$work/own"
  "$cmake" --install "$work/build" --prefix "$work/own" >/dev/null
  [[ $(find "$work/own" -type f) == "$work/own/bin/train" ]] || die "the project installs files of Tutti's"
  "$work/build/train" sim:0,sim:1 >&2
  runs_on_two_ranks "$work/build/train"
  "$work/build/train"
}
