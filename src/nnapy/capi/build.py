"""Builds the library for the running Python environment, and installs it under a prefix."""

import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from importlib.metadata import version
from pathlib import Path

from nnapy.graph import BadData, OpFailed

SONAME = "libneuralnetworks.so"
_PKG_CONFIG = """\
prefix={prefix}
libdir=${{prefix}}/lib
includedir=${{prefix}}/include

Name: neuralnetworks
Description: Android's Neural Networks API, from nnapy
Version: {version}
Cflags: -I${{includedir}} -I${{includedir}}/android
Libs: -L${{libdir}} -Wl,-rpath,${{libdir}} -lneuralnetworks
"""


def build(prefix: str | os.PathLike[str]) -> Path:
    """Writes the library, its headers and its pkg-config file, and returns the library's path."""
    root = Path(os.path.abspath(prefix))
    if unfit := re.search(r"[\n\r,:$]", str(root)):
        raise BadData(f"a prefix cannot contain {unfit[0]!r}, which pkg-config or the linker would misread")
    compiler, (python_headers, libpython) = _compiler(), _python_files()
    if importlib.util.find_spec("cffi") is None:
        raise OpFailed("the C library needs cffi: pip install 'nnapy[capi]'")
    from nnapy.capi.headers import headers
    from nnapy.capi.source import write_sources

    library, include = root / "lib" / SONAME, root / "include" / "android"
    pkg_config = root / "lib" / "pkgconfig" / "neuralnetworks.pc"
    pkg_config.parent.mkdir(parents=True, exist_ok=True)
    # Beside its destination, so that a rename replaces the old library and its users keep running.
    with tempfile.TemporaryDirectory(prefix=".nnapy-", dir=library.parent) as temporary:
        folder, texts = Path(temporary), headers()
        for name, text in texts.items():
            (folder / name).write_text(text)
        write_sources(folder, libpython)
        _compile(compiler, folder, python_headers, libpython)
        include.mkdir(parents=True, exist_ok=True)
        for name in texts:
            shutil.copyfile(folder / name, include / name)
        escaped = re.sub(r"""([\s\\'"#])""", r"\\\1", str(root))
        pkg_config.write_bytes(os.fsencode(_PKG_CONFIG.format(prefix=escaped, version=version("nnapy"))))
        os.replace(folder / SONAME, library)
    return library


def _compiler() -> list[str]:
    command = shlex.split(os.environ.get("CC", "")) or ["cc"]
    if shutil.which(command[0]) is None:
        raise OpFailed(
            f"there is no C compiler named {command[0]!r}: install gcc or clang "
            "(on Debian and Ubuntu: apt install gcc libc6-dev), or name one in CC"
        )
    return command


def _python_files() -> tuple[Path, Path]:
    """The folder of Python.h, and the shared libpython."""
    release = sysconfig.get_python_version()
    advice = f"on Debian and Ubuntu: apt install libpython{release}-dev; on Fedora: dnf install python3-devel"
    include = Path(sysconfig.get_path("include"))
    if not (include / "Python.h").is_file():
        raise OpFailed(f"Python.h is not in {include}: install Python's development files ({advice})")
    name = f"libpython{sysconfig.get_config_var('LDVERSION')}.so.1.0"
    # A Python that was moved after it was built still gives its first LIBDIR.
    for folder in (Path(sys.base_prefix, "lib"), Path(sysconfig.get_config_var("LIBDIR"))):
        if (folder / name).is_file():
            return include, folder / name
    raise OpFailed(f"this Python has no {name}: install it ({advice}), or use one built with --enable-shared")


def _compile(compiler: list[str], folder: Path, python_headers: Path, libpython: Path) -> None:
    # Python cannot be unloaded, so neither can the library.
    linker = ["-soname", SONAME, "-z", "nodelete", "-rpath", str(libpython.parent)]
    command = [
        *compiler,
        *("-shared", "-fPIC", "-O1", "-pthread", "-fvisibility=hidden", f"-I{folder}", f"-I{python_headers}"),
        *(str(Path(__file__).with_name("library.c")), "-o", str(folder / SONAME), str(libpython), "-ldl"),
        *(part for argument in linker for part in ("-Xlinker", argument)),
    ]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise OpFailed(f"{compiler[0]} failed with status {done.returncode}: {done.stderr.strip()}")
