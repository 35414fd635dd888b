"""Headers and sources from the Python environment that the extension is built for."""

_LOCATE = """
import pathlib, sysconfig, jaxlib, nanobind
print(sysconfig.get_path("include"))
print(pathlib.Path(jaxlib.__path__[0], "include"))
print(pathlib.Path(nanobind.source_dir()).parent)
"""

def _python_headers(context):
    python = context.getenv("PYTHON", "python3")
    result = context.execute([python, "-c", _LOCATE])
    if result.return_code:
        fail("Set PYTHON to an interpreter that has jaxlib and nanobind.\n" + result.stderr)
    for name, path in zip(["python", "jaxlib", "nanobind"], result.stdout.splitlines()):
        context.symlink(path, name)
    context.symlink(Label("//bazel:python_headers.BUILD"), "BUILD.bazel")

python_headers = repository_rule(implementation = _python_headers, local = True)
