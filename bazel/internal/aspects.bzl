"""Aspects that need each source file's compile command."""

load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")
load(":pch_options.bzl", "PCH_OPTIONS")
load(":toolchain.bzl", "CC_TOOLCHAIN", "compile_command")

def _sources(target, ctx, pch = None):
    """Returns the target's .cc files, the command that compiles them, and what that reads.

    Where the target has a precompiled header, `pch` takes its place.
    """
    if ctx.rule.kind != "cc_library" or target.label.repo_name:
        return [], [], depset()
    infos = [dep[CcInfo] for dep in [target] + ctx.rule.attr.implementation_deps]
    context = cc_common.merge_compilation_contexts(compilation_contexts = [info.compilation_context for info in infos])
    options = [option for option in ctx.rule.attr.copts if option not in PCH_OPTIONS]
    extra = [pch] if pch and "-include-pch" in ctx.rule.attr.copts else []
    command = compile_command(ctx, context) + options + (["-include-pch", pch.path] if extra else [])
    inputs = depset(ctx.rule.files.srcs + extra, transitive = [context.headers])
    return [file for file in ctx.rule.files.srcs if file.extension == "cc"], command, inputs

def _output(ctx, source, extension):
    return ctx.actions.declare_file("_aspects/%s/%s.%s" % (ctx.label.name, source.short_path, extension))

# Most of a run goes to LibTorch's headers, so a target's sources are first checked as one file. If
# that finds anything, if only a clash of private names, they are checked one by one.
_TIDY = """
stamp=$1 tidy=$(realpath "$2") sources=($3)
shift 3
# The compiler is a script that hides its own options from clang-tidy.
options=(--no-default-config --sysroot="${tidy%/bin/*}/x86_64-conda-linux-gnu/sysroot" --gcc-toolchain="${tidy%/bin/*}" "$@")
# Warnings are the build's job: here, what only LibTorch's templates call looks unused.
options+=(-Wno-everything)
check() { "$tidy" --quiet --config-file=.clang-tidy "$1" -- "${options[@]}" >"$stamp" 2>&1; }
if [[ ${#sources[@]} -gt 1 ]] && ! grep -q foreach_target "${sources[@]}"; then
  cat "${sources[@]}" >"$stamp.cc"
  check "$stamp.cc" && exit
fi
status=0
for source in "${sources[@]}"; do check "$source" || { cat "$stamp"; status=1; }; done
exit $status
"""

def _clang_tidy_impl(target, ctx):
    sources, command, inputs = _sources(target, ctx, ctx.file._pch)
    if not sources:
        return []
    stamp = ctx.actions.declare_file("_aspects/%s.tidy" % ctx.label.name)
    ctx.actions.run_shell(
        command = _TIDY,
        arguments = [stamp.path, ctx.file._clang_tidy.path, " ".join([source.path for source in sources])] + command[1:],
        inputs = depset([ctx.file._clang_tidy, ctx.file._config], transitive = [inputs]),
        outputs = [stamp],
        mnemonic = "ClangTidy",
        progress_message = "Running clang-tidy on %{label}",
    )
    return [OutputGroupInfo(clang_tidy = [stamp])]

clang_tidy = aspect(
    _clang_tidy_impl,
    attrs = {
        "_clang_tidy": attr.label(default = "@tutti_llvm//:clang-tidy", allow_single_file = True),
        "_config": attr.label(default = "//:.clang-tidy", allow_single_file = True),
        "_pch": attr.label(default = "//bazel:tidy_pch", allow_single_file = True),
    },
    fragments = ["cpp"],
    toolchains = [CC_TOOLCHAIN],
)

def _compile_commands_impl(target, ctx):
    # Editors build a preamble of their own, and another Clang version cannot read ours.
    sources, command, inputs = _sources(target, ctx)
    fragments = []
    for source in sources:
        fragments.append(_output(ctx, source, "compile_command"))
        entry = struct(directory = "@DIRECTORY@", file = source.path, arguments = command + ["-c", source.path])
        ctx.actions.write(fragments[-1], json.encode(entry) + ",\n")
    headers = [file for file in inputs.to_list() if not file.is_source]
    return [OutputGroupInfo(compile_commands = fragments + headers)]

compile_commands = aspect(_compile_commands_impl, fragments = ["cpp"], toolchains = [CC_TOOLCHAIN])
