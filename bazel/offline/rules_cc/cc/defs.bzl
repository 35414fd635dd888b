"""The two rules that Bazel's own C++ toolchain loads from rules_cc."""

def cc_toolchain(**attributes):
    native.cc_toolchain(**attributes)

def cc_toolchain_suite(**attributes):
    native.cc_toolchain_suite(**attributes)
