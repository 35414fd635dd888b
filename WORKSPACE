workspace(name = "jax_dotopt")

load("//bazel:python_headers.bzl", "python_headers")

python_headers(name = "python_headers")
