"""Lists the C++ files of this repository that some libraries are compiled from."""

_SourcesInfo = provider(doc = "A library's sources, with those of its dependencies.", fields = ["paths"])

# The sources of a library may be the output of a rule that joins them.
_EDGES = ["deps", "implementation_deps", "srcs"]

def _collect_impl(_, ctx):
    own = [file.path for file in getattr(ctx.rule.files, "srcs", []) if file.is_source and file.extension == "cc"]
    below = [dep[_SourcesInfo].paths for edge in _EDGES for dep in getattr(ctx.rule.attr, edge, []) if _SourcesInfo in dep]
    return [_SourcesInfo(paths = depset(own, transitive = below))]

_collect = aspect(_collect_impl, attr_aspects = _EDGES)

def _source_list_impl(ctx):
    output = ctx.actions.declare_file(ctx.label.name + ".txt")
    paths = depset(transitive = [dep[_SourcesInfo].paths for dep in ctx.attr.deps])
    ctx.actions.write(output, "".join([path + "\n" for path in paths.to_list()]))
    return [DefaultInfo(files = depset([output]))]

source_list = rule(_source_list_impl, attrs = {"deps": attr.label_list(aspects = [_collect])})
