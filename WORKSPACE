workspace(name = "tutti")

load("//bazel:deps.bzl", "tutti_dependencies")

tutti_dependencies()
