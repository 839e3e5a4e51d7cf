"""The macros that Tutti's BUILD files use."""

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")
load("//bazel/internal:pch_options.bzl", "PCH", "PCH_OPTIONS")

_USE_PCH = Label("//bazel/settings:pch")

_BUNDLE = [Label("//tools/bundle:__pkg__")]

_SUPPRESSIONS = select({
    Label("//bazel/settings:sanitizer"): [Label("//tests/support:sanitizer_suppressions")],
    "//conditions:default": [],
})

# For `target_compatible_with`: the target exists only under --config=gpu.
CUDA_ONLY = select({
    Label("//bazel/settings:cuda"): [],
    "//conditions:default": ["@platforms//:incompatible"],
})

def _joined(name, srcs):
    # Most of a small file's time goes to LibTorch's headers and templates, even precompiled.
    native.genrule(
        name = name + "_joined",
        srcs = srcs,
        outs = [name + "_joined.cc"],
        # After #line, GCC takes the sources for headers, and warns of their private types.
        cmd = """printf '#ifndef __clang__\\n#pragma GCC diagnostic ignored "-Wsubobject-linkage"\\n#endif\\n' >$@
            for file in $(SRCS); do echo "#line 1 \\"$$file\\""; cat "$$file"; done >>$@""",
        visibility = ["//visibility:private"],
    )
    return select({
        Label("//bazel/settings:separate_sources"): srcs,
        "//conditions:default": [name + "_joined"],
    })

def tutti_library(name, srcs = [], deps = [], copts = [], torch = True, pch = True, join = True, **kwargs):
    """A C++ library whose headers are included as "tutti/<package>/<file>".

    Args:
      name: The target's name.
      srcs: Its sources.
      deps: Its dependencies, apart from LibTorch.
      copts: Further compiler options.
      torch: Whether it uses LibTorch.
      pch: False for sources whose options or macros clash with the precompiled header.
      join: Whether sources that use LibTorch are compiled as one file. Their private names must differ.
      **kwargs: Passed to cc_library.
    """
    precompiled = torch and pch
    cc_library(
        name = name,
        srcs = _joined(name, srcs) if join and torch and type(srcs) == "list" and len(srcs) > 1 else srcs,
        include_prefix = "tutti/" + native.package_name(),
        deps = deps + ([Label("//bazel/settings:libtorch")] if torch else []),
        copts = ["-std=c++20"] + copts + select({
            _USE_PCH: PCH_OPTIONS if precompiled else [],
            "//conditions:default": [],
        }),
        additional_compiler_inputs = select({
            _USE_PCH: [PCH] if precompiled else [],
            "//conditions:default": [],
        }),
        **kwargs
    )

def _objects(name, srcs, deps, testonly, **kwargs):
    # Only cc_library takes the precompiled header as an input.
    tutti_library(
        name = name + "_objects",
        srcs = srcs,
        deps = deps + (_SUPPRESSIONS if testonly else []),
        join = False,
        testonly = testonly,
        alwayslink = True,
        visibility = ["//visibility:private"],
        **kwargs
    )
    return [name + "_objects"]

def tutti_binary(name, srcs, deps = [], torch = True, testonly = False, **kwargs):
    """A C++ program. Other arguments are those of cc_binary."""
    objects = _objects(name, srcs, deps, torch = torch, testonly = testonly)
    kwargs.setdefault("visibility", _BUNDLE)

    # There //tools/release:binaries puts the libraries.
    cc_binary(name = name, deps = objects, linkopts = ["-Wl,-rpath,$$ORIGIN/../lib"], testonly = testonly, **kwargs)

def tutti_test(name, srcs = None, deps = [], torch = True, gpu = False, multi_gpu = False, tags = [], **kwargs):
    """A GoogleTest binary.

    Test cases whose names contain "Cuda" need one GPU, and those that contain "MultiGpu" need two.
    They are left out of `name`, and run from the same binary as <name>_gpu and <name>_multi_gpu.

    Args:
      name: The target's name.
      srcs: The sources; <name>.cc by default.
      deps: Its dependencies, apart from LibTorch and GoogleTest.
      torch: Whether it uses LibTorch.
      gpu: Whether to add <name>_gpu, tagged `gpu`.
      multi_gpu: Whether to add <name>_multi_gpu, tagged `gpu` and `multi_gpu`.
      tags: Tags for all of these.
      **kwargs: Passed to cc_test.
    """
    objects = _objects(name, srcs or [name + ".cc"], deps + ["@tutti_googletest//:gtest_main"], torch = torch, testonly = True)
    variants = [("", "-*Cuda*:*MultiGpu*", [])]
    if gpu:
        variants.append(("_gpu", "*Cuda*", ["gpu"]))
    if multi_gpu:
        variants.append(("_multi_gpu", "*MultiGpu*", ["gpu", "multi_gpu"]))
    for suffix, cases, more_tags in variants:
        cc_test(
            name = name + suffix,
            deps = objects,
            env = {"GTEST_FAIL_IF_NO_TEST_LINKED": "1", "GTEST_FILTER": cases},
            tags = tags + more_tags,
            visibility = _BUNDLE,
            target_compatible_with = CUDA_ONLY if more_tags else [],
            **kwargs
        )

def tutti_fuzzer(name, deps, seeds, torch = True):
    """A libFuzzer target, for --config=fuzz. Other configurations only compile it.

    Args:
      name: The target's name, whose source is <name>.cc. As a test, it fuzzes for a few seconds.
      deps: Its dependencies, apart from LibTorch.
      seeds: A folder of inputs to start from, relative to the package.
      torch: Whether it uses LibTorch.
    """
    cc_test(
        name = name,
        timeout = "long",
        deps = _objects(name, [name + ".cc"], deps + [Label("//tests/support:fuzzing")], torch = torch, testonly = True),
        data = native.glob([seeds + "/*"]),
        args = ["-max_total_time=10", "-timeout=20"] +
               ["-seed_inputs=" + ",".join([native.package_name() + "/" + f for f in native.glob([seeds + "/*"])])],
        linkopts = ["-fsanitize=fuzzer"],
        tags = ["fuzzer"],
        target_compatible_with = select({
            Label("//bazel/settings:fuzz"): [],
            "//conditions:default": ["@platforms//:incompatible"],
        }),
    )

def _script_impl(ctx):
    executable = ctx.actions.declare_file(ctx.label.name)
    ctx.actions.symlink(output = executable, target_file = ctx.file.src, is_executable = True)
    runfiles = ctx.runfiles(ctx.files.data).merge_all([d[DefaultInfo].default_runfiles for d in ctx.attr.data])
    return [DefaultInfo(executable = executable, runfiles = runfiles)]

_SCRIPT_ATTRS = {
    "data": attr.label_list(allow_files = True),
    "src": attr.label(allow_single_file = True, mandatory = True),
}

# Bazel 8 moved sh_binary and sh_test to a rule set that would have to be downloaded.
tutti_script = rule(_script_impl, attrs = _SCRIPT_ATTRS, executable = True)
tutti_script_test = rule(_script_impl, attrs = _SCRIPT_ATTRS, test = True)
