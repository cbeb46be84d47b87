"""Keep a saved file of each kind for later releases: ``python -m tests.saving.make_fixtures``.

Run it once for each release, and commit the folder that it writes.
"""

import sys
from pathlib import Path

import numpy as np

import neurodyn as nd
from tests.saving import kinds, special_kinds
from tests.saving.kinds import LATE

KINDS = kinds.KINDS | special_kinds.SPECIAL_KINDS
RELEASES = Path(__file__).parent / "releases"
EXPECTED = "expected.npz"


def write_fixtures(folder, chosen):
    folder.mkdir(parents=True)
    expected = {}
    for name, kind in chosen.items():
        obj = kind.used()
        nd.save(obj, folder / f"{name}.npz")
        expected[name] = kind.feed(obj, LATE)
    np.savez(folder / EXPECTED, **expected)


if __name__ == "__main__":
    folder = RELEASES / nd.__version__
    if folder.exists():
        sys.exit(f"{folder} exists, and the files of a published release must never change.")
    write_fixtures(folder, KINDS)
    print(f"Wrote {len(KINDS)} files to {folder}.")
