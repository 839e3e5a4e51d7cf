load("//bazel:defs.bzl", "tutti_script", "tutti_script_test")

PROGRAMS = [
    "//asr:evaluate",
    "//asr:train",
    "//asr:transcribe",
    "//audio:features",
    "//device:list",
    "//dp:launch",
    "//nas:classify",
    "//nas:search",
    "//nas:train",
]

tutti_script(
    name = "source",
    src = "source.sh",
)

tutti_script(
    name = "binaries",
    src = "binaries.sh",
    data = PROGRAMS + [
        "//:LICENSE",
        "//:README.md",
    ],
)

tutti_script_test(
    name = "binaries_test",
    timeout = "long",
    src = "binaries_test.sh",
    data = [
        ":binaries",
        "//:MODULE.bazel",
    ],
    # It packs several hundred megabytes.
    tags = ["manual"],
)
