"""The JavaScript that draws a page's charts without a network."""

import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import altair as alt
import vl_convert

_VEGA_LITE = alt.SCHEMA_VERSION.rpartition(".")[0]
_PROGRAM = (
    "import sys; sys.path.insert(0, sys.argv[1]); import vl_convert; "
    "sys.stdout.buffer.write(vl_convert.javascript_bundle(vl_version=sys.argv[2]).encode())"
)


@cache
def chart_scripts() -> str | None:
    """Vega, the Vega-Lite that Altair writes for, and Vega-Embed. None if `ulimit -v` leaves no room to bundle them.

    The bundler starts V8, which reserves tens of gigabytes of address space and aborts its process if it cannot. So
    under a limit it gets a process of its own.
    """
    if not _is_address_space_limited():
        return vl_convert.javascript_bundle(vl_version=_VEGA_LITE)  # type: ignore[call-arg]
    command = [sys.executable, "-c", _PROGRAM, str(Path(vl_convert.__file__).parents[1]), _VEGA_LITE]
    # An abort may leave a core file in the working folder.
    with tempfile.TemporaryDirectory() as folder:
        bundler = subprocess.run(command, capture_output=True, cwd=folder, check=False)
    return bundler.stdout.decode() if bundler.returncode == 0 else None


def _is_address_space_limited() -> bool:
    if sys.platform == "win32":
        return False
    import resource

    return resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY
