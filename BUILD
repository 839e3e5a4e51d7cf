load("//bazel:defs.bzl", "tutti_script")

exports_files([
    ".clang-tidy",
    "LICENSE",
    "MODULE.bazel",
    "README.md",
])

tutti_script(
    name = "compile_commands",
    src = "tools/compile_commands.sh",
)
