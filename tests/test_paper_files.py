"""The files that `--figures` writes."""

import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest

from numlever import NumleverError
from numlever.experiments.registry import combined_view
from numlever.reporting.charts import Chart, ranges
from numlever.reporting.figure_folder import MANIFEST, replace_figures
from numlever.reporting.latex import as_latex, escaped, with_intervals
from numlever.reporting.paper import save_figures, verdict_rows
from numlever.reporting.topic import Section
from numlever.runs import RunResults

STORED = Path(__file__).parent / "stored/version2"
FOLDER = Path("figures")


def contents():
    return {path.name: path.read_bytes() for path in FOLDER.iterdir() if path.name != MANIFEST}


def test_a_second_run_replaces_the_first_ones_files_and_none_of_the_users():
    replace_figures(FOLDER, {"01-old.svg": b"1", "both.tex": b"1", "edited.tex": b"1"})
    (FOLDER / "02-mine.svg").write_bytes(b"mine")
    (FOLDER / "edited.tex").write_bytes(b"mine")
    replace_figures(FOLDER, {"01-new.svg": b"2", "both.tex": b"2"})
    expected = {"01-new.svg": b"2", "both.tex": b"2", "02-mine.svg": b"mine", "edited.tex": b"mine"}
    assert contents() == expected
    for name in ("02-mine.svg", "edited.tex"):
        with pytest.raises(NumleverError, match=f"Nothing was written.*{name}"):
            replace_figures(FOLDER, {"both.tex": b"3", name: b"3"})
    assert contents() == expected


def test_a_manifest_cannot_name_a_file_outside_its_folder():
    replace_figures(FOLDER, {"a.tex": b"same"})
    Path("outside.tex").write_bytes(b"same")
    checksum = json.loads((FOLDER / MANIFEST).read_text())["a.tex"]
    (FOLDER / MANIFEST).write_text(json.dumps({"../outside.tex": checksum}))
    replace_figures(FOLDER, {})
    assert Path("outside.tex").exists()


def test_control_characters_in_labels_are_spelled_out():
    label = "a\x00\x01\x0b\x1b\x7f\uffff \\beta\\"
    table = pd.DataFrame({"name": [label], "arm": [label], "value": 0.5, "low": 0.4, "high": 0.6})
    panel = ranges(table, label, "name", label, series="arm")
    save_figures([Section("", "", None, [Chart("odd", "", "", [panel])])], {}, [], FOLDER)
    assert "a[U+0000][U+0001][U+000B]" in "".join(ElementTree.parse(FOLDER / "01-odd.svg").getroot().itertext())


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0.9996, "0.9996"),
        (0.999996, "0.999996"),
        (1.0004, "1.0004"),
        (999.7, "999.7"),
        (99.97, "99.97"),
        (1234.567, "1235"),
        (1e6, "1000000"),
        (100.0, "100"),
        (0.12345, "0.123"),
        (1 - 2e-16, "1"),
        (-0.0, "0"),
        (-0.9996, "−0.9996"),
        (2.5e-7, "2.5×10⁻⁷"),
    ],
)
def test_a_number_is_never_rounded_to_look_exact(value, text):
    assert with_intervals(pd.DataFrame({"value": [value], "low": None, "high": None}))[1] == [text]


def test_symbols_are_translated_and_other_characters_are_named():
    assert escaped("σ ≥ α") == r"$\sigma$ $\geq$ $\alpha$"
    assert escaped("R² né --n 中") == r"R\textsuperscript{2} n\'{e} -{}-n {[}U+4E2D]"


def test_every_table_compiles_with_booktabs_alone():
    if not shutil.which("pdflatex"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs pdflatex, with booktabs")
    results = RunResults.load(STORED / "study")
    undrawn = [Section(step.title, step.question, step.answer, []) for step in combined_view().sections(results)]
    save_figures(undrawn, results.tables, verdict_rows(undrawn), FOLDER)
    codes = [*range(0x500), *range(0x2000, 0x2300), *random.Random(0).sample(range(sys.maxunicode), 300)]
    text = "".join(map(chr, codes))
    cells = [[text[start : start + 20], "x"] for start in range(0, len(text), 20)]
    (FOLDER / "unicode.tex").write_text(as_latex([["head", "*"], ["[1]", "!`"], ["中", "*"], *cells]), encoding="ascii")
    tables = sorted(FOLDER.glob("*.tex"))
    assert len(tables) > 10
    inputs = "".join(f"\\input{{{table}}}\\clearpage\n" for table in tables)
    Path("paper.tex").write_text(
        f"\\documentclass{{article}}\\usepackage{{booktabs}}\\begin{{document}}\n{inputs}\\end{{document}}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-draftmode", "paper.tex"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=120)
    assert done.returncode == 0, done.stdout[-1500:]
    assert "Missing character" not in Path("paper.log").read_text(errors="replace")
