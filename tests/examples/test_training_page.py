import re

import pytest

from tests.support import ROOT


@pytest.mark.parametrize("name", ["training", "serving"])
def test_the_snippets_run_in_order(name, bundled, tmp_path, monkeypatch, capsys):
    (tmp_path / "examples").symlink_to(bundled.folder)
    monkeypatch.chdir(tmp_path)
    page = (ROOT / f"docs/{name}.md").read_text("utf-8")
    names = {}
    for snippet in re.findall(r"(?ms)^```python\n(.*?)^```", page):
        exec(snippet, names)
    printed = capsys.readouterr().out
    promised = re.findall(r"(?m)^print\(.*\)  # (.*)$", page)
    assert promised and [text for text in promised if text not in printed] == []
