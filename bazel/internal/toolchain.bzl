"""Gives other actions the command line that Bazel would compile C++ with."""

load("@rules_cc//cc/common:cc_common.bzl", "cc_common")

CC_TOOLCHAIN = "@bazel_tools//tools/cpp:toolchain_type"

def compile_command(ctx, context = None):
    """Returns the compiler and its options, without input or output.

    Args:
      ctx: The context of a rule or aspect with CC_TOOLCHAIN and the cpp fragment.
      context: A CompilationContext whose include paths and macros to add.

    Returns:
      A list of strings.
    """
    toolchain = ctx.toolchains[CC_TOOLCHAIN]
    toolchain = getattr(toolchain, "cc", toolchain)
    features = cc_common.configure_features(ctx = ctx, cc_toolchain = toolchain)
    variables = cc_common.create_compile_variables(
        feature_configuration = features,
        cc_toolchain = toolchain,
        user_compile_flags = ctx.fragments.cpp.copts + ctx.fragments.cpp.cxxopts,
        use_pic = True,
        include_directories = context.includes if context else None,
        quote_include_directories = context.quote_includes if context else None,
        system_include_directories = context.system_includes if context else None,
        preprocessor_defines = depset(transitive = [context.defines, context.local_defines]) if context else None,
    )
    action = dict(feature_configuration = features, action_name = "c++-compile")
    return [cc_common.get_tool_for_action(**action)] + cc_common.get_memory_inefficient_command_line(variables = variables, **action)
