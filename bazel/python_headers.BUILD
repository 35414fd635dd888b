package(default_visibility = ["//visibility:public"])

cc_library(
    name = "xla_ffi",
    hdrs = glob(["jaxlib/xla/ffi/api/*.h"]),
    includes = ["jaxlib"],
)

cc_library(
    name = "nanobind",
    srcs = ["nanobind/src/nb_combined.cpp"],
    copts = ["-fno-strict-aliasing"],
    includes = [
        "nanobind/ext/robin_map/include",
        "nanobind/include",
        "python",
    ],
    textual_hdrs = glob([
        "nanobind/ext/**/*.h",
        "nanobind/include/**/*.h",
        "nanobind/src/*",
        "python/**/*.h",
    ]),
)
