"""A repository with the pinned CUDA compiler."""

load(":environment.bzl", "pinned_prefix")

# nvcc names its scratch files after its process ID, which is the same in every sandbox, and the
# sandboxes share /tmp. Bazel ignores a TMPDIR that an action asks for.
_SCRIPT = """#!/bin/sh
export TMPDIR="$PWD"
PATH={prefix}/bin:/usr/bin:/bin exec {prefix}/bin/nvcc --compiler-bindir={prefix}/bin/x86_64-conda-linux-gnu-g++ "$@"
"""

def _nvcc_repository_impl(ctx):
    prefix = pinned_prefix(ctx, "nvcc", "Only the models' kernels need it, and only in a GPU build.")
    ctx.file("nvcc", _SCRIPT.format(prefix = prefix), executable = True)
    ctx.file("BUILD", 'exports_files(["nvcc"])\n')

nvcc_repository = repository_rule(_nvcc_repository_impl)
