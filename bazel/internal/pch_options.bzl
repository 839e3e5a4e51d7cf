"""How a library uses the precompiled header."""

PCH = Label("//bazel:pch")

# Bazel refuses the absolute paths of the header's sources in a .d file, and -MMD leaves them out.
PCH_OPTIONS = ["-MMD", "-Wno-unused-command-line-argument", "-include-pch", "$(execpath %s)" % PCH]
