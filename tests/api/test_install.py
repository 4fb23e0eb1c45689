"""The installed tree and the Debian package, by the commands of docs/install.md."""

import re
import shutil
from pathlib import Path

import pytest

from harness.server import SANITIZED
from support.cli import blocks, shell

pytestmark = pytest.mark.skipif(SANITIZED, reason="what is installed is the plain build")
PAGE = "docs/install.md"
MAKE_DEB, INSTALL, SHARED, STATIC = blocks(PAGE, "sh")
HEADER = Path("lib/include/quantd.h").read_text()
VERSION = re.search(r'QD_VERSION "(.*)"', HEADER)[1]


def files_under(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}


def test_the_manuals_program_builds_and_runs_shared_and_static(tmp_path):
    (tmp_path / "example.c").write_text(*blocks(PAGE, "c"))
    # As a function, so that make does not rewrite the system's loader cache when run as root.
    setup = f'make() {{ command make "$@" LDCONFIG= >&2; }}\n{INSTALL}cd\n'
    strict = 'cc() { command cc -Wall -Wextra -Werror "$@"; }\n'
    script = f"{setup}{strict}{SHARED}rm .local/lib/*.so.0\nunset LD_LIBRARY_PATH\n"
    relink = f"ln -sf libquantd.so.{VERSION} .local/lib/libquantd.so\n"
    printed = shell(script + relink + STATIC, HOME=str(tmp_path))
    # The largest error is that of 4 on a grid of 8 / 127, which it halves.
    assert printed == 2 * f"int8: 16 bytes, largest error {4 / 127:.4f}\n"
    assert printed.startswith(*blocks(PAGE, "text"))
    assert "[libquantd.so.0]" in shell("readelf -d example", tmp_path)
    assert "libquantd" not in shell("readelf -d example-static", tmp_path)


def test_a_staged_tree_exports_the_header_alone_and_uninstalls_whole(tmp_path):
    stage = tmp_path / "a stage"
    variables = f"DESTDIR='{stage}' PREFIX=/opt/q LIBDIR=/opt/q/lib64"
    shell(f"make install {variables}")
    libraries = {f"lib64/libquantd.{end}" for end in ("a", "so", "so.0", f"so.{VERSION}")}
    tree = stage / "opt/q"
    others = {"bin/quantd", "include/quantd.h", "lib64/pkgconfig/quantd.pc"}
    assert files_under(tree) == libraries | others
    assert shell("bin/quantd --version", tree) == f"quantd {VERSION}\n"
    found = shell("pkg-config --cflags --libs quantd", PKG_CONFIG_PATH=f"{tree}/lib64/pkgconfig")
    assert found.split() == ["-I/opt/q/include", "-L/opt/q/lib64", "-lquantd"]
    exported = shell("nm -D --defined-only --format=just-symbols lib64/libquantd.so", tree).split()
    code = re.sub(r"/\*.*?\*/", "", HEADER, flags=re.DOTALL)
    assert set(exported) == set(re.findall(r"\b(qd_\w+)\(", code))
    shell(f"make uninstall {variables}")
    assert files_under(stage) == set()


@pytest.mark.skipif(not shutil.which("dpkg"), reason="this is not Debian or Ubuntu")
def test_the_package_has_its_dependencies_its_service_and_a_conffile(tmp_path):
    package = f"build/quantd_{VERSION}_$(dpkg --print-architecture).deb"
    shell(f"{MAKE_DEB}dpkg-deb --raw-extract {package} {tmp_path}")
    depends = re.search("Depends: (.*)", (tmp_path / "DEBIAN/control").read_text())[1]
    assert all(name in depends for name in ("libc6 (>=", "libmicrohttpd", "libgomp", "libzip"))
    unit = (tmp_path / "lib/systemd/system/quantd.service").read_text()
    program, settings = re.search(r"ExecStart=/(\S+) --config (\S+)", unit).groups()
    assert shell(f"{program} --version", tmp_path) == f"quantd {VERSION}\n"
    assert (tmp_path / "DEBIAN/conffiles").read_text().split() == [settings]
    assert (tmp_path / settings[1:]).read_text() == Path("config/quantd.ini").read_text()
