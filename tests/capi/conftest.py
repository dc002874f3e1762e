import os
import shlex
import shutil
import subprocess
import sys

import pytest
from support.capi import Client


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    if not (shutil.which("cc") and shutil.which("pkg-config")):
        pytest.skip("needs a C compiler and pkg-config")
    folder = tmp_path_factory.mktemp("capi") / "my 'prefix'"
    environment = os.environ | {"CC": "cc -Wall -Werror"}
    subprocess.run([sys.executable, "-m", "nnapy", "capi", "build", folder], env=environment, check=True)
    return folder


@pytest.fixture(scope="session")
def client(prefix):
    return Client(prefix)


@pytest.fixture(scope="session")
def link(prefix, tmp_path_factory):
    """Makes a program of a C file, with the flags from pkg-config."""
    environment = os.environ | {"PKG_CONFIG_PATH": str(prefix / "lib" / "pkgconfig")}

    def program(source, *options, flags=("--cflags", "--libs")):
        found = subprocess.check_output(["pkg-config", *flags, "neuralnetworks"], env=environment, text=True)
        path = tmp_path_factory.mktemp("program") / source.stem
        strict = ["-std=c11", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", "-pthread"]
        subprocess.run(["cc", *strict, source, "-o", path, *shlex.split(found), *options], check=True)
        return path

    return program
