"""The codes against independent mathematics, and on models in which a code is planted."""

import ast
import copy
import json
import re
import string
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from test_cli import run
from test_docs import snippets

import numlever
from numlever import Code, NumleverError, Problem
from numlever.errors import Unavailable
from numlever.experiments.encoding.analysis import FITS_WITH_CONTROLS, _ratio_of_sums
from numlever.experiments.encoding.comparing import FULL, FitScores, compare_with_controls
from numlever.experiments.encoding.operand import Operand
from numlever.experiments.encoding.reading import CodeFit, OperandValues
from numlever.experiments.encoding.restoring import draw_operand_pairs
from numlever.experiments.registry import combined_view
from numlever.methods.dataset import Dataset
from numlever.runs import RunResults
from numlever.settings import DEFAULT_MODEL
from numlever.tasks import ARITHMETIC, Wording

pytestmark = pytest.mark.usefixtures("all_undrawn")
VALUES = np.arange(10, 100)
NUMBERS = OperandValues(VALUES.tolist())
LINE = (VALUES[:, None] - VALUES.mean()) / VALUES.std()
CIRCLES = np.column_stack([wave(2 * np.pi * VALUES / period) for period in (5, 10, 100) for wave in (np.cos, np.sin)])
HELIX = np.column_stack([LINE, (-1.0) ** VALUES, CIRCLES])
DIGITS = np.column_stack([VALUES // 10, VALUES % 10])
ECHO = numlever.Task(
    "echo",
    "{a}{letter}=",
    {"a": range(10, 100), "letter": list(string.ascii_lowercase)},
    answer=lambda a: a,
    stop=lambda text: len(text) > 1,
)
QUICK = {"search_rows": 6, "test_rows": 60, "progress": False}


def noise(width=200, seed=0):
    return np.random.default_rng(seed).normal(size=(len(VALUES), width))


def planted(used, unused):
    """A model that repeats a number. Its embeddings hold both shapes, and its attention copies only the first."""
    words = tiny.tokenizer("threes")
    model = tiny.random_model(vocabulary=len(words), num_hidden_layers=2, num_key_value_heads=4)
    ids, size = words.convert_tokens_to_ids(list(map(str, VALUES))), used.shape[1]
    shapes = np.hstack([used, unused, 0.05 * noise(10)])
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.fill_("norm" in name)
        table, attention = model.model.embed_tokens.weight, model.model.layers[1].self_attn
        table[:, -1] = 100  # so that the norms hardly depend on the rest
        table[ids, : shapes.shape[1]] = torch.tensor(shapes).float()
        attention.v_proj.weight[:size, :size] = attention.o_proj.weight[:size, :size] = 20 * torch.eye(size)
        prompts = torch.tensor(words([f"{value}x=" for value in VALUES])["input_ids"])
        model.lm_head.weight[ids] = model.model(prompts).last_hidden_state[:, -1]
    return numlever.Model(model, words)


def figures(result, name, key="value"):
    entries = {full.split(".")[1]: entry for full, entry in result.summary.items() if full.endswith(f".{name}")}
    return {code: entry.get(key) for code, entry in entries.items()}


def winners(result, name):
    return {code for code, verdict in figures(result, name, "verdict").items() if verdict == "beats control"}


def positive(result):
    return {name for name, entry in result.summary.items() if entry.get("verdict") == "beats control"}


def arbitrary_digits(width, seed):
    """An unrelated vector for each digit of each column: a code of digits with no line and no period."""
    tens, units = np.random.default_rng(seed).normal(size=(2, 10, width))
    return tens[DIGITS[:, 0]] + units[DIGITS[:, 1]]


def r2_scores(real, numbers=NUMBERS):
    baseline = numbers.baseline_errors(real)

    def errors_removed(fits):
        fitted = numbers.fitted(real, [fit for fit in fits if fit != FULL]) | {FULL: real}
        return {fit: baseline - ((real - fitted[fit]) ** 2).sum(axis=1) for fit in fits}

    return FitScores(errors_removed, _ratio_of_sums)


def drawn_files(result):
    return {
        figure.table
        for section in combined_view().sections(RunResults.load(result.folder))
        for figure in section.figures
    }


def test_a_planted_helix_is_told_from_a_larger_line_that_the_model_does_not_use():
    model = planted(CIRCLES, 3 * LINE)
    result = numlever.encoding(model, task=ECHO, **QUICK)
    restored, written = figures(result, "restored"), figures(result, "written")
    assert figures(result, "r2")["linear"] > 0.7
    assert restored["helix"] == pytest.approx(1, abs=0.02)
    assert max(restored["linear"], restored["log"], restored["polynomial"]) < 0.8
    assert figures(result, "over_rival", "low")["helix"] > 0.1
    assert figures(result, "over_shuffled", "low")["helix"] > 0.3
    assert (written["helix"], written["full"]) == (1, 1)
    assert written["linear"] < 0.2
    assert result.summary["encoding.helix.restored"]["n"] == 60
    assert winners(result, "restored") == {"helix", "digits"}
    assert result.summary["encoding.helix.restored_relabelled"]["setting"]["draws"] == 19
    assert figures(result, "over_relabelled", "low")["helix"] > 0
    assert figures(result, "over_digit_polynomial", "low")["helix"] > 0
    assert figures(result, "over_circles")["helix"] == pytest.approx(0, abs=0.02)
    assert {name.split(".")[2] for name in positive(result) if ".period." in name} == {"5", "10", "100"}  # not 2
    assert "the helix and the digit code beat their controls" in result.in_short[0]
    assert {"encoding_helix", "encoding_periods"} <= drawn_files(result)

    code, problems = Code.load(result.folder / "codes/helix.safetensors"), [ECHO.problem(a=23, letter="q")]
    assert model.generate(problems, [[], code.writing(10), code.writing(87)]) == [["23"], ["10"], ["87"]]
    for value in (9, 100, 50.5, None):
        with pytest.raises(NumleverError, match="from 10 to 99"):
            code.writing(value)


def test_a_planted_line_is_told_from_larger_circles_that_the_model_does_not_use():
    result = numlever.encoding(planted(LINE, CIRCLES), task=ECHO, **QUICK)
    restored = figures(result, "restored")
    assert figures(result, "r2")["linear"] < 0.4
    assert restored["linear"] == pytest.approx(1, abs=0.02)
    assert figures(result, "over_rival", "low")["linear"] > 0
    assert figures(result, "over_shuffled", "low")["linear"] > 0.2
    assert figures(result, "over_rival")["helix"] == pytest.approx(0, abs=0.02)
    assert figures(result, "restored_shuffled")["linear"] > 0.2  # erasing the old value gains too
    assert winners(result, "restored") - {"log"} == {"linear", "digits"}
    assert figures(result, "over_circles", "low")["helix"] > 0
    assert "encoding.helix.restored" not in positive(result)


def test_a_model_that_uses_arbitrary_digit_vectors_has_no_shape():
    result = numlever.encoding(planted(arbitrary_digits(8, seed=0) / 2, 0 * LINE), task=ECHO, **QUICK)
    assert figures(result, "over_shuffled", "low")["helix"] > 0  # so this control alone would find one
    assert figures(result, "over_rival", "low")["helix"] > 0
    assert winners(result, "restored") == winners(result, "r2") == {"digits"}


@pytest.mark.parametrize("code", ["linear", "helix"])
def test_arbitrary_digit_vectors_pass_for_a_shape_in_one_draw_of_twenty_at_most(code):
    """Two dimensions is the hard case: such vectors often lie near a line or a circle by chance."""
    nulls = [r2_scores(arbitrary_digits(2, seed), OperandValues(VALUES.tolist(), seed)) for seed in range(40)]
    verdicts = [compare_with_controls(scores, code, [code]).figure.verdict for scores in nulls]
    assert verdicts.count("beats control") <= 2
    assert sum(scores.lead(CodeFit(code), CodeFit(code, "shuffled")).low > 0 for scores in nulls) > 10


def test_a_smooth_curve_through_each_digit_is_no_helix():
    curves = np.hstack([(DIGITS / 4.5 - 1) ** power for power in (1, 2)])
    scores = r2_scores(curves @ noise(seed=1)[:4] + 0.1 * noise())
    figure = compare_with_controls(scores, "helix", ["helix"]).figure
    assert (figure.verdict, figure.control) == ("below control", "digit polynomial")
    assert scores.lead(CodeFit("helix"), CodeFit("polynomial")).low > 0


def test_no_code_explains_noise_though_its_folds_are_better_balanced_than_shuffled_ones():
    scores = r2_scores(noise(1000))
    assert compare_with_controls(scores, "digits", ["digits"], zero="the mean").figure.verdict == "below control"
    assert scores.lead(CodeFit("digits"), CodeFit("digits", "shuffled")).low > 0


def test_an_untrained_model_with_a_token_for_each_number_gets_no_positive_verdict():
    words = tiny.tokenizer("threes")
    model = numlever.Model(tiny.random_model(vocabulary=len(words), hidden_size=128, num_hidden_layers=2), words)
    result = numlever.encoding(model, task=ECHO, search_rows=5, test_rows=5, max_tokens=2, progress=False)
    assert figures(result, "r2", "verdict")["helix"]
    assert result.summary["encoding.period.10.readable"]["verdict"]
    assert positive(result) == set()


def test_a_relabelling_keeps_which_values_share_a_digit():
    for draw in range(3):
        relabelled = np.array(NUMBERS.relabelled(draw))
        assert sorted(relabelled) == VALUES.tolist() != relabelled.tolist()
        for old, new in zip(DIGITS.T, (relabelled // 10, relabelled % 10), strict=True):
            np.testing.assert_array_equal(old[:, None] == old, new[:, None] == new)
    assert NUMBERS.relabelled(0) != NUMBERS.relabelled(1)


@pytest.mark.parametrize("values", [range(10, 100), range(100, 1000), range(1700, 1800)])
def test_the_helixs_rivals_have_its_size(values):
    sizes = OperandValues(values).sizes
    assert sizes["digit_polynomial"] == sizes["polynomial"] == sizes["helix"] == sizes["circles"] + 1


def test_fits_equal_scikit_learns_on_the_other_folds():
    real = HELIX @ noise(seed=1)[:8] + noise()
    fitted = NUMBERS.fitted(real, FITS_WITH_CONTROLS)
    sums = DIGITS.sum(axis=1) % 10
    scores = r2_scores(real)
    scores.require(FITS_WITH_CONTROLS)
    features = {
        "log": np.log2(VALUES)[:, None],
        "linear": LINE,
        "digits": np.hstack([np.eye(10)[VALUES // 10], np.eye(10)[VALUES % 10]])[:, [*range(2, 10), *range(11, 20)]],
        "helix": HELIX,
        "circles": HELIX[:, 1:],
        "polynomial": LINE ** np.arange(1, 9),
        "digit_polynomial": np.hstack([(DIGITS / 9) ** power for power in range(1, 5)]),
    }
    assert NUMBERS.sizes == {code: own.shape[1] for code, own in features.items()}
    for code, own in features.items():
        errors = spread = 0
        for out in (sums == fold for fold in range(10)):
            expected = LinearRegression().fit(own[~out], real[~out]).predict(own[out])
            np.testing.assert_allclose(fitted[CodeFit(code)][out], expected, atol=1e-6)
            errors += ((real[out] - expected) ** 2).sum()
            spread += ((real[out] - real[~out].mean(axis=0)) ** 2).sum()
        pca = PCA(own.shape[1], svd_solver="full").fit(real[~out])
        np.testing.assert_allclose(fitted[CodeFit(code, "pca")][out], pca.inverse_transform(pca.transform(real[out])))
        assert scores.figure(CodeFit(code)).value == pytest.approx(1 - errors / spread)
        assert scores.figure(CodeFit(code, "shuffled")).value < 0.05
    assert scores.figure(CodeFit("helix")).low > 0.7


@pytest.mark.parametrize("values", [range(10, 100), range(100, 1000)])
def test_a_fit_lacks_values_but_no_digit(values):
    assert OperandValues(values).with_unseen_digit == 0
    assert OperandValues([*range(100, 200), 200]).with_unseen_digit == 1


def test_the_spectrum_is_the_fourier_transforms():
    real = CIRCLES[:, 2:4] @ noise(seed=1)[:2] + 0.1 * noise()
    power = (np.abs(np.fft.fft(real - real.mean(axis=0), axis=0)) ** 2).sum(axis=1)
    expected = [(power[k] + power[-k] * (k < 45)) / power.sum() for k in range(1, 46)]
    spectrum = NUMBERS.spectrum(real)
    np.testing.assert_allclose(list(spectrum.values()), expected)
    assert spectrum[10] > 0.95


def test_probes_and_pictures_show_a_helix_and_nothing_in_noise():
    real = HELIX @ noise(seed=1)[:8] + 0.1 * noise()
    probes = {probe.period: (probe.hits.mean(), probe.shuffled_hits.mean()) for probe in NUMBERS.probes(real)}
    assert [probes[period][0] for period in (2, 5, 10)] == [1, 1, 1]
    assert probes[100][0] > 0.3
    assert probes[10][1] < 0.25
    assert {probe.period: probe.hits.mean() for probe in NUMBERS.probes(noise(1000))}[10] < 0.25
    np.testing.assert_allclose(NUMBERS.on_helix(real)[:, 5:7], CIRCLES[:, 2:4], atol=0.1)
    assert abs(np.corrcoef(NUMBERS.on_helix(noise(1000))[:, 5], CIRCLES[:, 2])[0, 1]) < 0.4


def test_digit_by_digit_the_gains_equal_a_plain_loops_and_a_run_resumes(on_adder, adder, words, computed):
    options = QUICK | {"search_rows": 20, "out": "run"}
    result, first = on_adder("encoding", **options), len(computed)
    assert on_adder("encoding", **options).summary == result.summary
    assert len(computed) == first
    layer, curve = result.summary["encoding.full.gain"]["setting"]["layer"], result.tables["encoding"]
    curve = curve.query("code == 'full' and split == 'val'").set_index("layer")["value"]
    assert (curve.idxmax(), curve.max(), curve[3]) == (layer, 1, pytest.approx(0, abs=1e-4))
    site = [*adder.model.layers, adder.model.embed_tokens][layer]

    def logits(text, last_digit=None):
        """And the activation at a's last digit, which may be replaced."""
        seen = []

        def hook(module, inputs, output):
            seen.append(output[0, 1].clone())
            output[0, 1] = seen[0] if last_digit is None else last_digit

        with torch.no_grad(), site.register_forward_hook(hook):
            ids = torch.tensor([words(text)["input_ids"]])
            return adder(ids).logits[0, 5:-1].gather(1, ids[0, 6:, None]).sum().item(), seen[0]

    real = torch.stack([logits(f"{value}+10=0")[1] for value in VALUES])
    fitted = torch.from_numpy(NUMBERS.fitted(real.double().numpy(), [CodeFit("helix")])[CodeFit("helix")])
    gains = []
    for row in result.tables["encoding_answers"].query("code == 'full'").itertuples():
        text = f"{row.problem.replace(' ', '')}={row.donor}"
        gains.append([logits(text, own[row.number - 10])[0] - logits(text)[0] for own in (real, fitted)])
    whole, helix = np.mean(gains, axis=0)
    assert result.summary["encoding.full.gain"]["value"] == pytest.approx(whole, rel=1e-3)
    assert result.summary["encoding.helix.restored"]["value"] == pytest.approx(helix / whole, rel=1e-3)

    assert {name for name, entry in result.summary.items() if "verdict" in entry} == {"encoding.digits.restored"}
    assert positive(result) == {"encoding.digits.restored"}
    assert result.summary["encoding.helix.restored_relabelled"]["setting"]["draws"] == 4
    assert drawn_files(result) == {"encoding"}
    assert "no shape is claimed" in result.in_short[0]
    assert not any("period 10" in sentence for sentence in result.findings)


def test_a_dry_run_counts_the_values_and_pairs(on_adder):
    work = on_adder("encoding", dry_run=True, test_rows=30).tables["work"]
    assert (work["rows"].tolist(), work["cells"].tolist()) == ([90, 20, 30], [35, 35, 36])


def test_ask_writes_a_value_with_a_saved_code(study, adder_folder):
    file = study.folder / "codes/digits.safetensors"
    asked = ["ask", "23 + 31", "--model", adder_folder, "--max-tokens", 6, "--code", file]
    answer = json.loads(run(*asked, "--value", 85, "--json").stdout)
    assert answer["edited"]["predicted"] > 100 > answer["plain"]["predicted"]
    assert "writes 85 in place of a" in answer["edit"]
    assert "from 10 to 99" in run(*asked).stderr
    assert "has 2 digits" in run(asked[0], "123 + 31", *asked[2:], "--value", 85).stderr


def test_a_code_is_refused_on_another_model_and_on_an_operand_of_another_length(adder, words):
    arm = Code.load(Path(__file__).parent / "stored/version2/study/codes/helix.safetensors").writing(61)
    model = numlever.Model(adder, words)
    assert model.generate([Problem(23, 31)], [arm], template="bare", max_tokens=3)
    for call in (model.generate, model.logits):
        for problem in (Problem(123, 31), Problem(3, 31), Problem(-23, 31)):
            with pytest.raises(NumleverError, match=f"a positive a that has 2 digits.* is {problem.a}"):
                call([Problem(23, 31), problem], [arm], template="bare")
    with pytest.raises(NumleverError, match="a text or a problem without a"):
        model.generate(["23+31="], [arm])
    padded = numlever.Task("padded", "{a:04d}=", {"a": range(10, 100)}, answer=lambda a: a)
    with pytest.raises(NumleverError, match="not all of its tokens"):
        model.generate([padded.problem(a=23)], [arm])
    other = numlever.Model(tiny.randomised(copy.deepcopy(adder)), words)
    with pytest.raises(NumleverError, match="The code was fitted on"):
        other.generate([Problem(23, 31)], [arm], template="bare")


def test_the_manuals_script_runs(study, adder_folder, capsys):
    (script,) = snippets("encoding.md", "python")
    exec(script.replace(DEFAULT_MODEL, adder_folder.as_posix()).replace("runs/shape", study.folder.as_posix()), {})
    (plain,), (edited,) = ast.literal_eval(capsys.readouterr().out)
    assert int(edited) > 100 > int(plain)


def test_what_a_model_or_a_task_cannot_do_is_a_note(words):
    model = numlever.Model(tiny.random_model(), words)
    result = numlever.encoding(model, max_tokens=4, layers="1,2", **QUICK)
    assert result.summary["encoding.helix.restored"]["value"] is None
    assert result.summary["encoding.digits.r2"]["setting"] == {"layer": 1, "size": 17, "operand": "a", "tokens": 2}
    assert result.in_short[0].startswith("At layer 1, at the last of a's tokens, R² on unseen values")
    assert any(re.search(r"gave 0; in \d+ the model gets the problem or its donor", text) for text in result.findings)
    assert not any("verdict" in entry for entry in result.summary.values())
    letters = numlever.Task("same", "{x}=", {"x": list(string.ascii_letters)}, answer=lambda x: x)
    for problems, reason in (({"task": letters, "n": 40}, "no input that is an integer"), ({"n": 12}, "too few")):
        result = numlever.encoding(model, **problems, **QUICK)
        assert result.summary["encoding.log.r2"]["value"] is None
        assert any(reason in each for each in result.findings)


@pytest.mark.parametrize(("style", "at"), [("digits", [-3, -2, -1]), ("threes", [-1]), ("irregular", [-2, -1])])
def test_the_operand_is_the_first_number_at_its_commonest_length(style, at):
    problems = [Problem(7, b) for b in (0, -123, 45, *range(100, 1000, 7))]
    operand = Operand.of(Dataset(ARITHMETIC, problems, Wording("Add {b} to {a}:"), tiny.tokenizer(style)), 1000, 0)
    assert (operand.name, operand.numbers.values) == ("b", list(range(100, 1000, 7)))
    assert operand.at == [f"b.digit[{k}]" for k in at]


def task_data(template, words, answer=lambda a: a + 1):
    task = numlever.Task("next", template, {"a": range(10, 100)}, answer=answer)
    return Dataset(task, [task.problem(a=int(value)) for value in VALUES], Wording(), words)


@pytest.mark.parametrize("spec", ["x", "b", "o", ".1f", "e"])
def test_a_number_that_is_not_written_in_decimal_digits_gets_no_code(spec, words):
    with pytest.raises(Unavailable, match="functions of decimal digits"):
        Operand.of(task_data(f"{{a:{spec}}} then ", words), 1000, 0)


@pytest.mark.parametrize(("spec", "tokens"), [("04d", 4), (">5", 2), ("+", 2), (",", 2)])
def test_a_padded_number_is_replaced_at_all_its_digits(spec, tokens, words):
    assert len(Operand.of(task_data(f"{{a:{spec}}} then ", words), 1000, 0).at) == tokens


def test_dropped_pairs_are_counted_by_their_reason(words):
    data = task_data("{a} then ", words, answer=lambda a: a // 100)
    pairs = draw_operand_pairs(data, data.splits[0], "a", VALUES.tolist(), 8, 0)
    assert (len(pairs), pairs.dropped) == (0, {"the donor has the same answer": 8})
