"""Write a saved file of each kind, for later releases: ``python -m tests.saving.make_fixtures``.

Until a version is released its format may change, and this replaces its folder. On release, add
the printed line to `RELEASED`. From then on those files stand for what users have on their disks:
they are never rewritten, and a change that cannot resume them needs a migration.
"""

import hashlib
import shutil
import sys
from pathlib import Path

import numpy as np

import neurodyn as nd
from tests.saving import kinds, special_kinds
from tests.saving.kinds import LATE

KINDS = kinds.KINDS | special_kinds.SPECIAL_KINDS
RELEASES = Path(__file__).parent / "releases"
EXPECTED = "expected.npz"
RELEASED = {"0.1.0": "93e4937dc2779573"}


def digest_of(folder):
    files = sorted(folder.glob("*.npz"), key=lambda path: path.name)
    content = b"".join(each.name.encode() + each.read_bytes() for each in files)
    return hashlib.sha256(content).hexdigest()[:16]


def write_fixtures(folder, chosen):
    if folder.name in RELEASED:
        sys.exit(f"{folder.name} is released, so its files must never change. Raise the version.")
    objects = {name: kind.used() for name, kind in chosen.items()}
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    expected = {}
    for name, obj in objects.items():
        nd.save(obj, folder / f"{name}.npz")
        expected[name] = chosen[name].feed(obj, LATE)
    np.savez(folder / EXPECTED, **expected)


if __name__ == "__main__":
    write_fixtures(folder := RELEASES / nd.__version__, KINDS)
    print(f"Wrote {len(KINDS)} files to {folder}.")
    print(f'On release, add to RELEASED: "{folder.name}": "{digest_of(folder)}"')
