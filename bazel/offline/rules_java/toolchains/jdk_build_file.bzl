"""Loaded by Bazel in every workspace."""

JDK_BUILD_TEMPLATE = ""
