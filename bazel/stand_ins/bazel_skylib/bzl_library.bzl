"""The one name that Bazel's own tools load from bazel_skylib."""

def bzl_library(name, srcs = [], visibility = None, **_kwargs):
    native.filegroup(name = name, srcs = srcs, visibility = visibility)
