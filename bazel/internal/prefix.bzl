"""Turns part of an installed prefix into a Bazel repository."""

load(":environment.bzl", "pinned_prefix")

_LIBRARY = """
cc_library(
    name = {name},
    hdrs = glob({hdrs}, allow_empty = True),
    defines = {defines},
    features = ["system_include_paths"],
    includes = ["include"],
    linkopts = {linkopts},
)
"""

BUILD_HEADER = """load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//visibility:public"])
"""

def library(name, headers, libs, defines = []):
    """Describes one target of a prefix_repository.

    Args:
      name: The target's name.
      headers: Files and folders under the prefix's include folder.
      libs: Shared libraries, without "lib" and ".so".
      defines: Macros that its users need.

    Returns:
      An item for `libraries`.
    """
    return json.encode(struct(name = name, headers = headers, libs = libs, defines = defines))

def link_options(files, always_link = False):
    """Returns the options that link shared libraries where they lie.

    They are not copied or imported, because they find their own dependencies beside themselves.

    Args:
      files: The libraries' paths.
      always_link: Keep them although no symbol of theirs is used.

    Returns:
      A list for `linkopts`.
    """
    if not files:
        return []
    mode = "--no-as-needed" if always_link else "--as-needed"
    folders = {str(file.dirname): None for file in files}
    return ["-Wl,-rpath," + folder for folder in folders] + [
        # They load their own libstdc++, which may be newer than the one that the linker sees.
        "-Wl,--allow-shlib-undefined",
        "-Wl,--push-state,%s,%s,--pop-state" % (mode, ",".join([str(file) for file in files])),
    ]

def base_prefix(ctx):
    root = ctx.getenv("TUTTI_PREFIX")
    return ctx.path(root) if root else pinned_prefix(ctx, "base", "Only //dp and //device build without it.")

def write_targets(ctx, prefix, libraries, programs = []):
    """Writes a repository's BUILD file, and links the files that it names.

    Args:
      ctx: A repository rule's context.
      prefix: Where the packages are installed.
      libraries: Results of library().
      programs: Files of the bin folder to export.
    """
    build = BUILD_HEADER
    for spec in [json.decode(item) for item in libraries]:
        patterns = []
        for header in spec["headers"]:
            link = "include/" + header
            if not ctx.path(link).exists:
                ctx.symlink(prefix.get_child(link), link)
            patterns.append(link + "/**" if ctx.path(link).is_dir else link)
        files = [prefix.get_child("lib/lib%s.so" % lib) for lib in spec["libs"]]
        build += _LIBRARY.format(
            name = repr(spec["name"]),
            hdrs = patterns,
            defines = spec["defines"],
            linkopts = link_options(files),
        )
    for program in programs:
        ctx.symlink(prefix.get_child("bin", program), program)
    ctx.file("BUILD", build + "\nexports_files(%s)\n" % programs)

def _prefix_repository_impl(ctx):
    environment = ctx.attr.environment
    prefix = pinned_prefix(ctx, environment, "Only tests need it.") if environment else base_prefix(ctx)
    write_targets(ctx, prefix, ctx.attr.libraries, ctx.attr.programs)

prefix_repository = repository_rule(
    _prefix_repository_impl,
    attrs = {
        "environment": attr.string(doc = "An environment for tests in bazel/env, in place of the base."),
        "libraries": attr.string_list(doc = "Results of library()."),
        "programs": attr.string_list(doc = "Files of the bin folder to export."),
    },
)
