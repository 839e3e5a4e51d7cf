load("//bazel:defs.bzl", "tutti_library")

package(default_visibility = [
    "//device:__subpackages__",
    "//dp:__subpackages__",
])

tutti_library(
    name = "link",
    srcs = ["link.cc"],
    hdrs = [
        "link.h",
        "streams.h",
    ],
)

tutti_library(
    name = "walk",
    srcs = ["visitor.cc"],
    hdrs = [
        "fields.h",
        "visitor.h",
        "walk.h",
    ],
)

tutti_library(
    name = "text",
    hdrs = ["text.h"],
    torch = False,
)

tutti_library(
    name = "version",
    hdrs = ["version.h"],
    torch = False,
    visibility = ["//:__subpackages__"],
)
