"""Bazel calls these in every workspace. The real ones download rules for Java."""

def rules_java_dependencies():
    pass

def rules_java_toolchains():
    pass
