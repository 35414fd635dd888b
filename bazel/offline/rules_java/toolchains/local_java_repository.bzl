"""Called by Bazel in every workspace."""

def local_java_repository(**_attributes):
    pass
