"""The names that Bazel's own tools load from rules_python. Tutti builds no Python target."""

def _placeholder(name, visibility = None, **_kwargs):
    native.filegroup(name = name, visibility = visibility)

py_binary = _placeholder
py_runtime_pair = _placeholder
py_test = _placeholder
