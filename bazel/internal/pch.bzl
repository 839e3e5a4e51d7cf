"""Precompiles torch/torch.h, which is most of the time that a small file takes to compile."""

load("@libtorch//:paths.bzl", "INCLUDES")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")
load(":toolchain.bzl", "CC_TOOLCHAIN", "compile_command")

def _precompiled_header_impl(ctx):
    output = ctx.actions.declare_file(ctx.label.name + ".pch")
    command = compile_command(ctx)

    if not command[0].endswith("/tutti-clang"):
        fail("Inside Tutti's own repository, run ./bazelw and not a Bazel of your own")

    # The result records the headers' paths, so they must outlive this action's sandbox.
    includes = ["-isystem" + folder for folder in INCLUDES]

    # The main file shows in every .d file, where Bazel accepts only the tool chain's own headers.
    main_file = command[0].rpartition("/bin/")[0] + "/x86_64-conda-linux-gnu/sysroot/usr/include/stdc-predef.h"
    ctx.actions.run(
        executable = command[0],
        arguments = command[1:] + includes + ctx.attr.copts + [
            "-w",
            "-fpch-instantiate-templates",
            "-Xclang",
            "-fno-pch-timestamp",
            "-c",
            "-xc++-header",
            "-include",
            "torch/torch.h",
            main_file,
            "-o",
            output.path,
        ],
        inputs = ctx.attr.libtorch[CcInfo].compilation_context.headers,
        outputs = [output],
        mnemonic = "CppPrecompile",
        progress_message = "Precompiling torch/torch.h",
    )
    return [DefaultInfo(files = depset([output]))]

precompiled_header = rule(
    _precompiled_header_impl,
    attrs = {
        "copts": attr.string_list(),
        "libtorch": attr.label(providers = [CcInfo]),
    },
    fragments = ["cpp"],
    toolchains = [CC_TOOLCHAIN],
)
