"""The report in a real browser with no network."""

import os
import re
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import numlever
from numlever.experiments.eval import view as accuracy
from numlever.experiments.eval.carry_law_fit import fit_law
from numlever.experiments.map.view import causes
from numlever.experiments.map.view import levers as mapping
from numlever.experiments.patch import view as patching
from numlever.experiments.probe.view import probes
from numlever.experiments.registry import combined_view
from numlever.experiments.repair.view import section as repairs
from numlever.experiments.steer.view import oracle
from numlever.experiments.steer.view import steer_fix as fixing
from numlever.experiments.steer.view import steer_magnitude as resizing
from numlever.experiments.study.view.explorer import explorer_data
from numlever.methods.dataset import Dataset
from numlever.reporting.chart_style import key_of
from numlever.reporting.charts import heat, lines
from numlever.reporting.comparison import differences
from numlever.reporting.latex import as_latex, with_intervals
from numlever.reporting.page import write_report
from numlever.reporting.paper import save_figures
from numlever.reporting.reported_run import ReportedRun
from numlever.reporting.topic import Section
from numlever.runs import RunResults
from numlever.tasks import Wording

HOSTILE = "</script><img src=x onerror=alert(1)>"
STORED = Path(__file__).parent / "stored/version1"


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-background-networking"])


def opened(browser, path, width=1280, unfolded=False):
    page, trouble = browser.new_context(offline=True, viewport={"width": width, "height": 800}).new_page(), []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(str(error)))
    page.on("request", lambda request: request.url.startswith("http") and trouble.append(request.url))
    page.goto(path.resolve().as_uri(), timeout=120_000)
    page.wait_for_selector("body[data-drawn]", timeout=120_000)
    if unfolded:
        page.eval_on_selector_all("details", "all => all.forEach(fold => fold.open = true)")
        page.wait_for_selector(".panel:not([data-state=drawn])", state="detached", timeout=120_000)
    assert trouble == []
    count = "all => all.map(panel => panel.querySelectorAll('.role-mark > *').length)"
    assert min(page.eval_on_selector_all(".panel[data-state]", count)) > 0
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    return page


def test_every_chart_of_a_full_study_draws(browser, full_study):
    page = opened(browser, full_study.report, unfolded=True)
    shown = page.inner_text("#explorer-problem option:checked").replace(" ", "")
    assert "".join(page.locator("#explorer-tokens span").all_inner_texts()) == shown
    said = page.locator(".findings li, .note").all_inner_texts()
    assert set(said) == {finding.removeprefix("Subtraction: ") for finding in full_study.findings}
    assert full_study.report.stat().st_size < 10e6


def test_the_first_screen_has_the_picture_and_the_verdicts_and_each_section_its_answer(browser, study):
    page = opened(browser, study.report)
    for box in (page.locator(place).bounding_box() for place in ("#overview .panels", "#verdicts")):
        assert box["y"] + box["height"] <= 800
    stored = Counter(figure["verdict"] for figure in study.summary.values() if "verdict" in figure)
    shown = Counter(page.locator("#verdicts .verdict").all_inner_texts())
    assert shown <= stored  # minor rows stand only in their sections
    assert shown["lever"] == stored["lever"] > 0
    assert shown["no lever"] == stored["no lever"]
    assert shown["beats control"] > 0
    answers = page.locator("h2 + p.answer:has(+ figure svg.marks)").all_inner_texts()
    assert answers == [line for line in study.in_short if not line.startswith("Try next")]
    assert page.locator("figure:visible").count() == len(answers) + 1

    terms = page.locator("dt:visible").all_inner_texts()
    assert len(terms) == len(set(terms))
    assert {"probe", "AUC", "oracle"} <= set(page.locator("#overview dt").all_inner_texts())
    assert "donor" in page.locator("section aside dt").all_inner_texts()
    page.click("nav >> text=Repair")
    assert page.locator("nav").bounding_box()["y"] == 0
    assert 0 < page.locator("h2", has_text="repaired").bounding_box()["y"] < 400


def test_an_error_that_rounds_to_zero_stays_on_a_logarithmic_scale():
    table = pd.DataFrame({"layer": [0, 1], "position": "last", "value": [1e-14, 0.3]})
    assert [row["value"] for row in heat(table, "", "position", "", type="log")["data"]["values"]] == [1e-8, 0.3]


def test_panels_share_a_legend_only_if_each_colour_means_one_thing():
    def panel(*names):
        return lines(pd.DataFrame({"arm": names, "x": 0, "value": 1, "low": 0, "high": 2}), "", "x", "arm", "")

    assert [name for name, *_ in key_of([panel("a"), panel("a", "b")])] == ["a", "b"]
    assert key_of([panel("a"), panel("b")]) == key_of([panel("a", "b"), panel("b", "a")]) == []


def test_latex_has_intervals_and_keeps_text_as_text():
    table = pd.DataFrame(
        {"name": ["[a]_1 & \\input{x}%\n", "b"], "value": [-0.5, None], "low": [-0.75, None], "high": 1.0}
    )
    assert as_latex(with_intervals(table)).splitlines() == [
        r"\begin{tabular}{ll}",
        r"\toprule",
        r"name & value (95\%) \\",
        r"\midrule",
        r"{[}a]\_1 \& \textbackslash{}input\{x\}\%  & $-$0.5 ($-$0.75 to 1) \\",
        r"b &  \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


def test_a_run_keeps_its_colour_where_another_is_missing():
    runs = pd.Categorical(["second"], ["first", "second"])
    spec = lines(pd.DataFrame({"run": runs, "x": 0, "value": 1, "low": 0, "high": 2}), "", "x", "run", "")
    assert spec["encoding"]["color"]["scale"]["domain"] == ["first", "second"]


def test_a_narrow_screen(browser, study):
    page = opened(browser, study.report, width=380)
    boxes = [each.bounding_box() for each in page.locator("#verdicts .verdict, .panel svg.marks").all()]
    assert all(box["x"] + box["width"] <= 380 for box in boxes)


def test_print_keeps_the_charts_within_the_page_and_drops_the_controls(browser, study):
    page = opened(browser, study.report, width=680)
    page.emulate_media(media="print")
    assert not page.locator("button:visible, select:visible").count()
    boxes = [chart.bounding_box() for chart in page.locator(".panel svg.marks").all()]
    assert all(box["width"] > 0 and box["x"] + box["width"] <= 680 for box in boxes)


def test_the_explorer_offers_no_edit_that_was_scored_on_other_problems(study):
    part = ReportedRun.of(RunResults.load(study.folder))
    assert "vector" in explorer_data(part)["methods"]
    tables = {name: table for name, table in study.tables.items() if name != "digit_logits"}
    data = explorer_data(
        replace(part, tables=tables | {"repair_answers": tables["repair_answers"].assign(problem="1 + 1")})
    )
    assert (list(data["methods"]), data["absent"]) == (["meandiff", "oracle", "random"], ["vector"])


def test_a_comparison_warns_of_what_the_settings_came_to(study, on_adder):
    probed = on_adder("probe", target="a", at="last", n=100)
    warnings = " ".join(differences([RunResults.load(each.folder) for each in (study, probed)], combined_view()))
    assert f"differ in where a is read: a.last in {study.folder.name}; last in {probed.folder.name}." in warnings
    assert "differ in command" in warnings
    assert "differ in problems: 400 train, 100 validation and 200 test in" in warnings
    assert "digits" not in warnings


def test_the_explorer_filters_by_what_an_edit_did(browser, study):
    page = opened(browser, study.report)
    rows = study.tables["fixing_answers"].query("direction == 'meandiff' and arm == 'direction'")
    rows = rows[rows["row"].isin(study.tables["tokens"]["row"])]
    was, now = (rows[name].eq(rows["answer"]).fillna(False) for name in ("plain", "predicted"))
    for kind, own in (("wrong", rows[~was]), ("fixed", rows[now & ~was]), ("broken", rows[was & ~now]), ("all", rows)):
        page.select_option("#explorer-filter", kind)
        assert page.locator("#explorer-problem option").all_inner_texts() == [
            f"{r.problem} = {r.answer}" for r in own.itertuples()
        ]
    last = rows.iloc[-1]
    page.select_option("#explorer-problem", index=len(rows) - 1)
    assert "".join(page.locator("#explorer-tokens span").all_inner_texts()) == f"{last.problem}={last.answer}".replace(
        " ", ""
    )
    page.select_option("#explorer-method", "oracle")
    assert page.inner_text("#explorer-answers").endswith(f'Edited: "{last.answer}\\n" (right).')
    for chart in ("logits", "readings"):
        page.wait_for_selector(f"#explorer-{chart} .role-mark path")


def test_the_explorer_shows_where_the_heads_look_at_a_step(browser, study):
    results = RunResults.load(study.folder)
    row = results.tables["tokens"]["row"].unique()[1]  # of a prompt such as 12+34=
    looks = [("plain", 0, 0, 0.5), ("plain", 1, 0, 0.8), ("vector", 1, 1, 0.9), ("vector", 1, 6, 0.1)]
    table = pd.DataFrame(looks, columns=["method", "step", "index", "weight"])
    results.tables["looks"] = table.assign(row=row, site="2.head[1]")
    write_report(results, combined_view(), Path("looks.html"))
    page = opened(browser, Path("looks.html"), width=380)
    page.select_option("#explorer-problem", index=1)
    rows = "all => all.map(row => [...row.cells].map(cell => cell.textContent))"
    tokens = results.tables["tokens"].query("row == @row")["text"].tolist()
    assert page.eval_on_selector_all("#explorer-looks tr", rows)[1] == ["head 2.1, clean", "50", *[""] * 5]
    page.select_option("#explorer-step", "1")
    assert page.eval_on_selector_all("#explorer-looks tr", rows) == [
        ["", *tokens[:7]],
        ["head 2.1, clean", "80", *[""] * 6],
        ["head 2.1, repaired", "", "90", *[""] * 4, "10"],
    ]
    assert page.locator("#explorer-looks").is_visible()
    page.select_option("#explorer-method", "oracle")
    assert not page.locator("#explorer-looks").is_visible()


def test_a_figure_saves_as_csv_and_as_files_for_a_paper(browser, study, on_adder, tmp_path):
    page = opened(browser, study.report)
    with page.expect_download() as saved:
        page.locator("#section-1 button.csv").first.click()
    table = pd.read_csv(saved.value.path())
    assert sorted(table["value"]) == pytest.approx(sorted(study.tables["outcomes"]["value"].dropna()), abs=1e-8)
    page.hover("#section-1 .panel")
    with page.expect_download() as saved:
        page.locator("#section-1 [data-picture=svg]").first.click()
    assert "wrong digits" in Path(saved.value.path()).read_text()

    small = on_adder("eval", n=50)
    numlever.report(small.folder, figures="figures")
    first = tmp_path / "figures/01-how-the-answers-turn-out"
    assert "wrong digits" in first.with_suffix(".svg").read_text()
    assert first.with_suffix(".pdf").read_bytes().startswith(b"%PDF")
    accuracy = [round(100 * small.summary["eval.accuracy"][name]) for name in ("value", "low", "high")]
    assert r"right answers & {}\% ({}--{}) & 50 \\".format(*accuracy) in Path("figures/verdicts.tex").read_text()
    assert pd.read_csv("figures/outcomes.csv")["value"].tolist() == pytest.approx(
        small.tables["outcomes"]["value"].tolist()
    )


def test_a_panel_of_the_map_is_a_column_wide_with_text_of_at_least_seven_points(study):
    figure = drawn(mapping, study, "map")
    save_figures([Section("", "", None, [replace(figure, panels=figure.panels[-2:])])], {}, [], Path())
    (svg,) = (path.read_text() for path in Path().glob("01-*-2.svg"))
    assert re.match(r'<svg [^>]*width="234pt"[^>]*viewBox="0 0 234 ', svg)
    assert min(map(float, re.findall(r'font-size="([\d.]+)px"', svg))) * 216 / 234 >= 7  # in a column of three inches
    assert b"MediaBox [0 0 234 " in next(Path().glob("01-*-2.pdf")).read_bytes()
    assert len(list(Path().glob("*.svg"))) == 3  # and both in one


def test_users_text_stays_text(browser, on_adder):
    result = on_adder("probe", target=lambda p: p.a, name=HOSTILE, template=HOSTILE + "{a}+{b}=", n=100)
    page = opened(browser, result.report)
    assert page.locator("img").count() == 0
    assert HOSTILE in page.inner_text("#verdicts")
    assert "<img" not in result._repr_html_()


def test_the_charts_of_errors_and_of_the_carry_potential_draw(browser, on_adder):
    sums = {"operands": 3, "template": "{c} {a}+{b}=", "n": 100, "layers": "2-3"}
    result = on_adder("probe", target="error,potential", **sums)
    results, problems = RunResults.load(result.folder), numlever.data(operands=3, n=100)
    slips = fit_law(Dataset(problems[0].task, problems, Wording(), None), [each.answer + 10 for each in problems])
    results.summary |= slips.summary
    results.tables["carry_law"] = pd.DataFrame(slips.tables["carry_law"])
    write_report(results, combined_view(), Path("report.html"))
    titles = opened(browser, Path("report.html"), unfolded=True).locator("h4").all_inner_texts()
    assert {"Accuracy against coverage", "AUC by layer", "Rate and law", "Its fraction"} <= set(titles)


def test_runs_side_by_side(browser, study, full_study, tmp_path):
    page = opened(browser, numlever.report(study.folder, full_study.folder, out=tmp_path / "both.html"))
    assert "The runs differ in size" in page.inner_text("#overview")
    row = page.locator("#verdicts tbody tr").first.inner_text()
    assert re.findall(r"\d+%", row) == [f"{run.summary['eval.accuracy']['value']:.0%}" for run in (study, full_study)]
    assert {"Probe quality against accuracy", "Faithfulness against size"} <= set(page.locator("h2").all_inner_texts())


def test_a_run_without_verdicts_draws_and_says_so(browser, study):
    old = shutil.copytree(STORED / "run", Path("old"))
    page = opened(browser, numlever.report(old))
    assert "judged against one random edit, and are not verdicts" in " ".join(page.locator(".answer").all_inner_texts())
    assert not page.locator("[data-is$=lever]").count()
    assert not re.search("Verdict:|a lever|are levers[^?]|beats its random", page.text_content("main"))
    assert "differ in how levers are judged" in " ".join(
        differences([RunResults.load(old), RunResults.load(study.folder)], combined_view())
    )


def drawn(section, run, table):
    (figure,) = (each for each in section.figures(ReportedRun.of(RunResults.load(run.folder))) if each.table == table)
    return figure


@pytest.mark.parametrize(("section", "step"), [(mapping, "map"), (fixing, "fix"), (resizing, "resize")])
def test_each_direction_is_drawn_among_all_its_controls(full_study, section, step):
    figure, stored = drawn(section, full_study, "controls"), full_study.tables["controls"]
    (panel,) = figure.panels
    rows = pd.DataFrame(panel["data"]["values"])
    assert rows["value"].tolist() == pytest.approx(stored["value"][stored["step"] == step].tolist())
    assert all(own["control"].tolist() == [0, 1, 2] for _, own in rows.groupby("edit"))
    assert [layer["transform"][0]["filter"] for layer in panel["layer"][-2:]] == [
        "datum.control == 0",
        "datum.control > 0",
    ]


def test_the_map_shows_its_verdicts_the_problem_alone_and_changed_answers(study):
    figure = drawn(mapping, study, "map")
    assert "unchanged length" in figure.how_to_read and "unchanged form" in figure.how_to_read
    panels = {each["title"]: each for each in figure.panels}
    assert {"Correctness: steerable (not tested)", "Answer digit: steerable (lever, the oracle)"} <= panels.keys()
    alone = {
        row["value"] for row in panels["Correctness: readable"]["data"]["values"] if row["line"] == "problem alone"
    }
    assert list(alone) == [pytest.approx(study.summary["map.correct.problem_only"]["value"])]
    samples = drawn(mapping, study, "map_answers").rows
    assert set(samples["variable"]) == {"magnitude", "correct"}
    assert all(row.text != repr(f"{row.plain}\n") for row in samples.itertuples())


def test_what_was_written_is_drawn_apart_from_what_the_probes_read(study):
    written, read = (pd.DataFrame(panel["data"]["values"]) for panel in drawn(causes, study, "causes").panels)
    assert written["value"].sum() == pytest.approx(1)
    assert read.groupby("variable")["at"].agg(list).tolist() == [["wrong digits", "right digits"]] * 2


def test_captions_say_what_a_row_and_an_interval_are(study):
    assert "“full” row is the donor's own answer" in drawn(patching, study, "patch_digits").how_to_read
    assert "resamples their patterns" in drawn(repairs, study, "repair_gate").how_to_read


def test_a_task_with_words_is_reported_without_arithmetic(browser):
    numbers, small = [str(number) for number in range(10, 50)], "</script><b>small"
    task = numlever.Task(
        HOSTILE,
        "{x}+{y}=",
        {"x": numbers, "y": numbers},
        variables={"isBig": lambda x, y: int(x) + int(y) >= 60},
        answer=lambda isBig: "big" if isBig else small,
        parse=lambda text: "big" if int(text) >= 60 else small,
        metric=lambda logits: logits.max(),
    )
    result = numlever.study(STORED / "model", task=task, n=300, max_tokens=6, progress=False, out="run")
    page = opened(browser, result.report, unfolded=True)
    text = page.inner_text("body")
    assert not re.findall(r"\b(?:sums?|digits?|carry|carries|operands?|nines|lengths?|magnitude|nan)\b", text, re.I)
    for words in (f"task {HOSTILE}", "isBig reads", "the answer that should follow", "By the task's own metric", small):
        assert words in text
    assert {"isBig: readable", "Logit difference", "The task's own metric"} <= set(page.locator("h4").all_inner_texts())
    assert page.locator("img, b:has-text('small')").count() == 0


@pytest.mark.parametrize(
    ("section", "names"),
    [
        (accuracy, ["answers", "outcomes"]),
        (causes, ["truth_written"]),
        (fixing, ["fixing_answers", "controls"]),
        (mapping, ["map", "controls", "map_answers"]),
        (oracle, ["digit_gram"]),
        (patching, ["patch_digits"]),
        (probes, ["probe_by_length"]),
        (repairs, ["repair_gate"]),
        (resizing, ["resizing_answers"]),
    ],
)
def test_a_section_does_without_a_table(full_study, section, names):
    part = ReportedRun.of(RunResults.load(full_study.folder))
    for name in names:
        del part.tables[name]
    assert list(section.figures(part))


def test_the_oracles_chart_passes_over_a_minus_sign():
    part = ReportedRun.of(RunResults.load(STORED / "run"))
    logits = part.tables["digit_logits"]
    logits.loc[logits["step"] == 0, "right"] = False
    (figure,) = (each for each in oracle.figures(part) if each.table == "digit_logits")
    assert not figure.how_to_read.startswith("Step 0")
