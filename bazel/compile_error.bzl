"""A test that some code does not compile, and says why."""

load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")
load("//bazel/internal:toolchain.bzl", "CC_TOOLCHAIN", "compile_command")

def _compile_error_test_impl(ctx):
    context = ctx.attr.dep[CcInfo].compilation_context
    log = ctx.actions.declare_file(ctx.label.name + ".log")
    ctx.actions.run_shell(
        command = 'log=$1; shift; "$@" >"$log" 2>&1 || true',
        arguments = [log.path] + compile_command(ctx, context) +
                    ["-include-pch", ctx.file._pch.path, "-fsyntax-only", "-xc++", ctx.file.src.path],
        inputs = depset([ctx.file.src, ctx.file._pch], transitive = [context.headers]),
        outputs = [log],
        mnemonic = "CppCompileError",
    )
    script = ctx.actions.declare_file(ctx.label.name + ".sh")
    ctx.actions.write(
        script,
        "#!/bin/sh\ncat {log}\ngrep -m 1 'error: ' {log} | grep -qF '{message}'\n".format(log = log.short_path, message = ctx.attr.message),
        is_executable = True,
    )
    return [DefaultInfo(executable = script, runfiles = ctx.runfiles([log]))]

compile_error_test = rule(
    _compile_error_test_impl,
    attrs = {
        "dep": attr.label(providers = [CcInfo]),
        "message": attr.string(doc = "What the first error must contain."),
        "src": attr.label(allow_single_file = True),
        "_pch": attr.label(default = "//bazel:pch", allow_single_file = True),
    },
    fragments = ["cpp"],
    test = True,
    toolchains = [CC_TOOLCHAIN],
)
