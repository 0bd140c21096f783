"""The examples in the docs run as they are printed."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_the_curl_examples(deployment):
    server = deployment.serve("--no-trainer")
    examples = [block for page in PAGES for block in blocks(page, "sh") if "curl" in block]
    script = (
        "".join(examples)
        .replace("http://127.0.0.1:8000", server.url)
        .replace("curl ", "curl -fsS --noproxy '*' -w '\\n' ")
    )
    output = subprocess.run(
        ["sh", "-ec", script], cwd=deployment.folder, capture_output=True, text=True, check=True
    ).stdout
    printed = json.loads(blocks(PAGES[0], "json")[0])
    assert json.loads(output.splitlines()[2]) == printed


def test_the_python_examples(deployment):
    deployment.serve()
    examples = [block for page in PAGES for block in blocks(page, "python")]
    assert examples
    for example in examples:
        subprocess.run([sys.executable, "-c", example], env=deployment.environment, check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        if file.endswith(".png"):
            assert (page.parent / file).is_file()
            continue
        headings = re.findall(r"^#+ (.*)", (page.parent / file if file else page).read_text(), re.MULTILINE)
        assert anchor in ["", *(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)]


@pytest.mark.parametrize("example", blocks(ROOT / "docs/importing.md", "csv"), ids=lambda example: example[:20])
def test_the_examples_of_layouts(course, tmp_path, example):
    (tmp_path / "example.csv").write_text(example)
    result = course.import_file(tmp_path / "example.csv")
    assert (result["accepted"] > 0, result["rejected"]) == (True, 0)
