import re
from dataclasses import fields
from pathlib import Path

from numlever.settings import Settings

DOCS = Path(__file__).parent.parent / "docs"


def test_the_python_page_runs_from_top_to_bottom(adder_folder, capsys):
    code = "\n".join(re.findall(r"```python\n(.*?)```", (DOCS / "python.md").read_text(), re.DOTALL))
    exec(code.replace("HuggingFaceTB/SmolLM2-360M", adder_folder.as_posix()), {})
    assert capsys.readouterr().out.endswith("a.last (64,)\n")


def test_every_flag_and_table_is_in_the_manual(full_study):
    flags, tables = (DOCS / "commands.md").read_text(), (DOCS / "run-folder.md").read_text()
    assert [each.name for each in fields(Settings) if "`--" + each.name.replace("_", "-") not in flags] == []
    assert [name for name in full_study.tables if f"`{name.removeprefix('sub.')}`" not in tables] == []
