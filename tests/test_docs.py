import re

import pytest

from tests.support.docs import ROOT, run_page

PAGES = ["README.md", *(f"docs/{path.name}" for path in sorted(ROOT.glob("docs/*.md")))]


def test_the_readme_runs(tmp_path):
    (tmp_path / "input.txt").write_text("The heron crosses the lake at dawn. " * 12)
    variables = run_page("README.md", tmp_path)
    assert variables["state"]["position"] == 36 * 12 - 128


@pytest.mark.parametrize(
    ("page", "variable"),
    [("writing", "writer"), ("reading", "noisy"), ("distributed", "many"), ("writing-at-scale", "version")],
)
def test_a_page_runs_to_its_end(page, variable, tmp_path):
    assert variable in run_page(f"docs/{page}.md", tmp_path)


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings]
