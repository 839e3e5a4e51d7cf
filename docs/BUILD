exports_files(
    glob(["*.md"]),
    visibility = ["//examples:__pkg__"],
)

filegroup(
    name = "pages",
    srcs = glob(["*.md"]),
    visibility = ["//examples:__pkg__"],
)
