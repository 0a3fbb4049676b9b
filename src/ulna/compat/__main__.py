"""`python -m ulna.compat SCRIPT [ARGS]` runs a program with its imports of other engines redirected to Ulna.

The process becomes a new Python that finds `_site/sitecustomize.py`. So the program's arguments, path, tracebacks and
exit status are Python's own, and the Python processes that it starts are redirected too.
"""

from __future__ import annotations

import os
import sys
from pathlib import Path

_USAGE = """\
usage: python -m ulna.compat (SCRIPT | -m MODULE | -c CODE) [ARGS]

Runs a program with Ulna in place of pyarmnn, ai_edge_litert, tflite_runtime and onnxruntime.
Set ULNA_BACKENDS, such as GpuAcc,CpuAcc,CpuRef, to overrule the backends that it asks for."""


def _main(arguments: list[str]) -> int:
    if not arguments:
        print(_USAGE, file=sys.stderr)
        return 2
    if arguments[0] in ("-h", "--help"):
        print(_USAGE)
        return 0
    if arguments[0].startswith("-") and not arguments[0].startswith(("-m", "-c")):
        print(f"error: {arguments[0]} is no program; Python's own options go before -m ulna.compat", file=sys.stderr)
        return 2
    if sys.flags.ignore_environment or sys.flags.no_site:
        print("error: imports cannot be redirected under Python's -E, -I or -S; leave it out", file=sys.stderr)
        return 2
    path = os.pathsep.join(filter(None, [str(Path(__file__).with_name("_site")), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, *_python_options(sys.orig_argv[1 : -len(arguments)]), *arguments]
    os.execve(sys.executable, command, {**os.environ, "PYTHONPATH": path})


def _python_options(words: list[str]) -> list[str]:
    """Those before `-m ulna.compat`, which may also be spelt `-mulna.compat` or `-um ulna.compat`."""
    *options, last = words
    switches = (last.removesuffix("ulna.compat") or options.pop()).removesuffix("m")
    return options if switches == "-" else [*options, switches]


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1:]))
