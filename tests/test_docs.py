"""The manual's generated pages are current, and its links lead somewhere."""

import re
import runpy
from urllib.parse import unquote

import pytest
from support import ROOT

REFERENCE = runpy.run_path(str(ROOT / "utils/write_reference.py"))
PAGES = sorted(
    page for pattern in ("*.md", "docs/*.md", "egs/*/README.md") for page in ROOT.glob(pattern)
)


def without_code_blocks(page):
    return re.sub(r"(?ms)^```.*?^```|^    [^\n]*", "", page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"(?m)^#+ +(.*)", without_code_blocks(page))
    return {REFERENCE["anchor"](heading) for heading in headings}


def links(page):
    prose = re.sub(r"`[^`]*`", "", without_code_blocks(page))
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose) if not re.match(r"\w+:", link)]


def resolves(link, source):
    path, _, anchor = unquote(link).partition("#")
    target = source.parent / path if path else source
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("name", REFERENCE["PAGES"])
def test_a_generated_page_is_current(name):
    if (ROOT / "docs" / name).read_text(encoding="utf-8") != REFERENCE["PAGES"][name]():
        pytest.fail(f"docs/{name} is out of date; run: python utils/write_reference.py")


def test_the_generated_pages_have_options_defaults_and_docstrings():
    assert "| `--size paper\\|small` | `paper` | " in REFERENCE["commands_page"]()
    assert "| `rotate` | `0.0` |  | The largest roll, in degrees. |" in REFERENCE["settings_page"]()


def test_every_link_and_anchor_resolves():
    broken = [
        f"{page.relative_to(ROOT)}: {link}"
        for page in PAGES
        for link in links(page)
        if not resolves(link, page)
    ]
    assert not broken, "\n".join(broken)


def test_broken_links_are_noticed(tmp_path):
    page = tmp_path / "a.md"
    page.write_text(
        "## `wav.scp`, and more\n\n```\n# Code\n```\n[a](#wavscp-and-more) [b\nb](a.md#code) "
        "[`c`](c.md) `[d](d.md)` [e](https://example.org)"
    )
    found = {link: resolves(link, page) for link in links(page)}
    assert found == {"#wavscp-and-more": True, "a.md#code": False, "c.md": False}


def test_the_index_lists_every_page():
    pages = {page.name for page in ROOT.glob("docs/*.md")} - {"README.md"}
    assert not pages - set(links(ROOT / "docs/README.md"))


def test_source_paths_in_the_manual_exist():
    text = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/*.md"))
    named = set(re.findall(r"`((?:lrkit|tests|utils|benchmarks)/[\w/.]+)`", text))
    assert named and not [path for path in named if not (ROOT / path).exists()]


def test_pages_that_the_code_names_exist():
    patterns = "lrkit/**/*.py", "tests/**/*.py", "benchmarks/*.py", "recipes/*.*", "egs/*/*.sh"
    named = {
        page
        for pattern in patterns
        for source in ROOT.glob(pattern)
        for page in re.findall(r"\bdocs/\w+\.md", source.read_text(encoding="utf-8"))
    }
    assert named and not [page for page in named if not (ROOT / page).exists()]
