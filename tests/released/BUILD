load("//bazel:defs.bzl", "tutti_library", "tutti_script_test", "tutti_test")

# Each program sees only the public targets that it is about.
[
    tutti_test(
        name = "bcddb80_%s_test" % name,
        srcs = ["bcddb80/%s.cc" % name],
        data = [":bcddb80_data"],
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

[
    tutti_test(
        name = "f63e42c_%s_test" % name,
        srcs = ["f63e42c/%s.cc" % name],
        data = [":f63e42c_data"],
        deps = deps,
    )
    for name, deps in {
        "dp": [
            "//device:sim",
            "//dp",
        ],
        "models": [
            "//asr:transcriber",
            "//asr:transducer",
            "//audio",
            "//kernels:stock",
            "//nas",
            "//nas:searching",
        ],
        "train": [":f63e42c_runs"],
    }.items()
]

tutti_library(
    name = "f63e42c_runs",
    testonly = True,
    hdrs = ["f63e42c/runs.h"],
    deps = [
        "//dp",
        "//train",
    ],
)

filegroup(
    name = "bcddb80_data",
    srcs = glob([
        "bcddb80/expected/**",
        "bcddb80/stored/**",
    ]),
)

# Its speech is that of the earlier release.
filegroup(
    name = "f63e42c_data",
    srcs = glob([
        "f63e42c/expected/**",
        "f63e42c/stored/**",
    ]) + [
        ":bcddb80_data",
        ":f63e42c_macro_weights",
    ],
)

genrule(
    name = "f63e42c_macro_weights",
    srcs = ["f63e42c/stored/macro_classifier/model.safetensors.gz"],
    outs = ["f63e42c/stored/macro_classifier/model.safetensors"],
    cmd = "gzip -dc <$< >$@",
)

RELEASES = [
    "bcddb80",
    "f63e42c",
]

PROGRAMS = [
    "//asr:evaluate",
    "//asr:train",
    "//asr:transcribe",
    "//audio:features",
    "//device:list",
    "//dp:launch",
    "//examples:gpt2",
    "//nas:search",
    "//nas:train",
    "//tests/support:programs.sh",
]

[
    tutti_script_test(
        name = release + "_flags_test",
        src = "flags_test.sh",
        args = [release],
        data = PROGRAMS + [release + "/commands.txt"],
    )
    for release in RELEASES
]

[
    tutti_script_test(
        name = "%s_%s_folders_test" % (release, size),
        src = "stored_test.sh",
        args = [
            release,
            size,
        ],
        data = PROGRAMS + [":%s_data" % release],
        tags = tags,
    )
    for release in RELEASES
    for size, tags in {
        "full": ["data"],
        "tiny": [],
    }.items()
]
