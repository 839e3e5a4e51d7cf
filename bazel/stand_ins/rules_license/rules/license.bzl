"""The one name that Bazel's own @platforms loads from rules_license."""

def license(name, **_kwargs):
    native.filegroup(name = name)
