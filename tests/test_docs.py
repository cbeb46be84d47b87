"""Every example in the README and the manual runs, and every link leads somewhere."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r'^```(\w*)(?: title="(.*?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)


def examples(page):
    """Return the blocks to run, and those whose title names a file for the others to read."""
    found = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [(kind, name, code) for kind, name, code in found if name or kind in ("python", "sh")]


def label(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=label)
def test_examples_run(page, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    script = {"__name__": "__main__"}
    for language, name, code in examples(page):
        if name:
            Path(name).write_text(code, encoding="utf-8")
            continue
        if language == "python":
            exec(compile(code, label(page), "exec"), script)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            if line.startswith("neurodyn "):
                outcome = cli(*shlex.split(line, comments=True)[1:])
                assert outcome.status == 0, f"{line}\n{outcome.err}"


@pytest.mark.parametrize("page", PAGES, ids=label)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text(encoding="utf-8")))
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)$", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_reference_is_up_to_date():
    page = runpy.run_path(str(ROOT / "docs" / "write_reference.py"))["reference"]()
    assert page == (ROOT / "docs" / "reference.md").read_text(encoding="utf-8"), "Run `make docs`."
