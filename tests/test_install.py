"""The package as users get it: built, installed outside the checkout, and run. Needs no network."""

import contextlib
import os
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pytest

CHECKOUT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
OFFLINE = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"]

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses a POSIX environment's layout")


def start(*command, folder, **settings):
    inherited = {
        k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "NUMBA", "GIT"))
    }
    return subprocess.Popen(
        list(map(str, command)),
        cwd=folder,
        env=inherited | settings,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    out, err = process.communicate()
    assert process.returncode == 0, out + err
    return out


def run(*command, **options):
    return finish(start(*command, **options))


class Installation:
    """A new environment with neurodyn from `source`, which borrows this one's other packages."""

    def __init__(self, folder, source):
        venv.create(folder, symlinks=True)
        self.folder, self.python = folder, folder / "bin" / "python"
        packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
        # A folder named in a .pth file has its own .pth files ignored: no editable install leaks.
        (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
        options = [*OFFLINE, "--no-compile", "--ignore-installed"]
        run(self.python, *PIP[1:], "install", *options, source, folder=folder)
        self.package = packages / "neurodyn"
        found = run(self.python, "-c", "import neurodyn; print(neurodyn.__file__)", folder=folder)
        assert Path(found.strip()).parent.samefile(self.package)

    def check_tracks_the_example(self, folder, **settings):
        command = [self.folder / "bin" / "neurodyn", "track", "example-4.1", "--out", "x.npz"]
        assert "Example 4.1" in run(*command, folder=folder, **settings)
        with np.load(folder / "x.npz") as result:
            s, c = np.sin(result["t"][-1]), np.cos(result["t"][-1])
            np.testing.assert_allclose(result["X"][-1], [[s, -c], [c, s]], atol=1e-8)


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    copy = tmp_path_factory.mktemp("sources")
    for name in ["pyproject.toml", "README.md", "LICENSE", ".gitignore"]:
        shutil.copy(CHECKOUT / name, copy)
    shutil.copytree(CHECKOUT / "src", copy / "src", ignore=shutil.ignore_patterns("__pycache__"))
    return copy


@pytest.fixture(scope="module")
def from_wheel(sources, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(*PIP, "wheel", *OFFLINE, sources, folder=folder)
    return Installation(folder / "environment", *folder.glob("*.whl"))


@contextlib.contextmanager
def read_only(package):
    """Leave nowhere to write. A file in the place of a cache folder stops even the superuser."""
    for cache in list(package.rglob("__pycache__")):
        shutil.rmtree(cache)
    folders = [package, *filter(Path.is_dir, package.rglob("*"))]
    for folder in folders:
        (folder / "__pycache__").touch()
        folder.chmod(0o555)
    try:
        yield
    finally:
        for folder in folders:
            folder.chmod(0o755)
            (folder / "__pycache__").unlink()


def test_a_read_only_install_of_the_wheel_tracks_an_example(from_wheel, tmp_path):
    with read_only(from_wheel.package):
        before = set(from_wheel.package.rglob("*"))
        nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(from_wheel.package / "__pycache__"))
        from_wheel.check_tracks_the_example(tmp_path, **nowhere)
        assert set(from_wheel.package.rglob("*")) == before


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_an_install_from_a_git_url_tracks_an_example(sources, tmp_path):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--no-verify", "-m", "All"]):
        run(*git, *step, folder=sources)
    installed = Installation(tmp_path / "environment", f"git+{sources.as_uri()}")
    installed.check_tracks_the_example(tmp_path)
