"""Declares Tutti's dependencies in a WORKSPACE."""

load("@bazel_tools//tools/build_defs/repo:utils.bzl", "maybe")
load("//bazel/internal:repositories.bzl", "declare_repositories")

def tutti_dependencies(libtorch = ""):
    """Declares the repositories that Tutti needs, but for names that the workspace has already.

    Args:
      libtorch: Your own LibTorch: an unpacked archive, a conda prefix, a Python environment with
        PyTorch, or its torch folder. Absolute, or relative to the workspace. The environment
        variable LIBTORCH_ROOT overrides it. With neither, the pinned one is installed.
    """
    declare_repositories(maybe, libtorch)
