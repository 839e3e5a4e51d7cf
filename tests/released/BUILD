load("//bazel:defs.bzl", "tutti_script_test", "tutti_test")

# Each program sees only the public targets that it is about.
[
    tutti_test(
        name = "bcddb80_%s_test" % name,
        srcs = ["bcddb80/%s.cc" % name],
        data = glob(["bcddb80/stored/**"]),
        deps = deps,
    )
    for name, deps in {
        "apply": ["//dp/apply"],
        "asr": [
            "//asr:conformer",
            "//asr:transducer",
        ],
        "audio": ["//audio"],
        "classes": [
            "//asr:conformer",
            "//asr:transducer",
            "//audio",
            "//dp",
            "//nas",
        ],
        "collective": ["//dp/collective"],
        "device": [
            "//device",
            "//device:sim",
        ],
        "dp": ["//dp"],
        "kernels": [
            "//kernels:row_random",
            "//kernels:transducer_loss",
        ],
        "nas": ["//nas"],
        "transfer": ["//dp/transfer"],
    }.items()
]

PROGRAMS = [
    "//asr:evaluate",
    "//asr:train",
    "//asr:transcribe",
    "//audio:features",
    "//device:list",
    "//dp:launch",
    "//nas:search",
    "//nas:train",
    "//tests/support:programs.sh",
]

tutti_script_test(
    name = "bcddb80_flags_test",
    src = "flags_test.sh",
    args = ["bcddb80"],
    data = PROGRAMS + ["bcddb80/commands.txt"],
)

[
    tutti_script_test(
        name = "bcddb80_%s_folders_test" % size,
        src = "stored_test.sh",
        args = [
            "bcddb80",
            size,
        ],
        data = PROGRAMS + glob([
            "bcddb80/expected/**",
            "bcddb80/stored/**",
        ]),
        tags = tags,
    )
    for size, tags in {
        "full": ["data"],
        "tiny": [],
    }.items()
]
