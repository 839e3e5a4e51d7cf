exports_files(
    glob(["*.md"]),
    visibility = ["//examples:__pkg__"],
)
