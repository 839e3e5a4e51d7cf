"""Stands in for rules_cc under Bazel 9, which has no C++ rules of its own.

It compiles with GCC, and knows only the attributes that Tutti's libraries use. As in rules_cc 0.2,
`includes` are system folders only with the feature system_include_paths.
"""

_LibraryInfo = provider(
    doc = "What a library and its dependencies give to their users.",
    fields = ["headers", "options", "objects", "linkopts"],
)

def _merged(field, own, deps):
    return depset(own, transitive = [getattr(dep[_LibraryInfo], field) for dep in deps])

def _library(ctx):
    attr = ctx.attr
    headers = ctx.files.hdrs + ctx.files.textual_hdrs
    flag = "-isystem" if "system_include_paths" in ctx.features else "-I"
    package = "/".join([part for part in [ctx.label.workspace_root, ctx.label.package] if part])
    options = ["%s%s/%s" % (flag, package, folder) for folder in attr.includes] + ["-D" + name for name in attr.defines]
    if attr.include_prefix and ctx.files.hdrs:
        folder = "_includes/" + ctx.label.name
        options.append("-I%s/%s/%s" % (ctx.bin_dir.path, package, folder))
        for header in ctx.files.hdrs:
            link = ctx.actions.declare_file(folder + "/" + attr.include_prefix + header.path.removeprefix(package))
            ctx.actions.symlink(output = link, target_file = header)
            headers.append(link)

    deps = attr.deps + attr.implementation_deps
    objects = []
    for source in ctx.files.srcs:
        objects.append(ctx.actions.declare_file("_objects/%s/%s.o" % (ctx.label.name, source.basename)))
        ctx.actions.run(
            executable = "/usr/bin/g++",
            arguments = ["-Wall"] + ctx.fragments.cpp.copts + attr.copts + _merged("options", options, deps).to_list() +
                        ["-c", source.path, "-o", objects[-1].path],
            inputs = _merged("headers", headers + [source], deps),
            outputs = objects[-1:],
            use_default_shell_env = True,
        )
    return _LibraryInfo(
        headers = _merged("headers", headers, attr.deps),
        options = _merged("options", options, attr.deps),
        objects = _merged("objects", objects, deps),
        linkopts = _merged("linkopts", attr.linkopts, deps),
    )

def _binary(ctx):
    library = _library(ctx)
    program = ctx.actions.declare_file(ctx.label.name)
    ctx.actions.run(
        executable = "/usr/bin/g++",
        arguments = [file.path for file in library.objects.to_list()] + library.linkopts.to_list() + ["-o", program.path],
        inputs = library.objects,
        outputs = [program],
        use_default_shell_env = True,
    )
    return DefaultInfo(executable = program)

_ATTRS = {
    name: attr.label_list(allow_files = True)
    for name in ["additional_compiler_inputs", "data", "deps", "hdrs", "implementation_deps", "srcs", "textual_hdrs"]
} | {
    name: attr.string_list()
    for name in ["copts", "defines", "includes", "linkopts"]
} | {"alwayslink": attr.bool(), "include_prefix": attr.string()}

cc_library = rule(_library, attrs = _ATTRS, fragments = ["cpp"])
cc_binary = rule(_binary, attrs = _ATTRS, fragments = ["cpp"], executable = True)

def cc_test(name, **_):
    """Tutti's tests are declared beside its libraries, but a consumer never builds them."""
    native.filegroup(name = name)
