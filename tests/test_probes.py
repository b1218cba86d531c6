from functools import cache

import numpy as np
import pandas as pd
import pytest
import reference
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import numlever
from numlever import NumleverError, Probe, Problem
from numlever.experiments.registry import combined_view
from numlever.experiments.repair.gating.logistic import fit_logistic
from numlever.methods.probes import PENALTIES, Binary, Circular, Classes, Digits, Magnitude, fit_ridge
from numlever.methods.probes.fitting import fit_targets, score
from numlever.methods.probes.mlp import fit_and_predict
from numlever.methods.probes.targets import Target
from numlever.methods.work import Work
from numlever.runs import RunResults


@pytest.mark.parametrize("penalties", [(0.1,), (0.1, 30.0, 1e4)])
@pytest.mark.parametrize(("rows", "shard"), [(1, 1), (2, 1), (25, 7), (40, 40), (300, 33)])
def test_ridge_equals_scikit_learn(rows, shard, penalties):
    rng = np.random.default_rng(rows)
    x = (rng.normal(size=(rows, 40)) * np.geomspace(30, 0.01, 40) + 1e4).astype(np.float32)
    y = rng.normal(size=(rows, 3)) + 20
    weights, biases = fit_ridge(((x[i : i + shard], y[i : i + shard]) for i in range(0, rows, shard)), penalties)
    for penalty, weight, bias in zip(penalties, weights, biases, strict=True):
        theirs = Ridge(penalty, solver="svd").fit(x.astype(float), y)
        np.testing.assert_allclose(weight, theirs.coef_.T, rtol=1e-7, atol=1e-9)
        np.testing.assert_allclose(bias, theirs.intercept_, rtol=1e-7, atol=1e-5)


@given(st.lists(st.integers(0, 10**25 - 1), min_size=1, max_size=5), st.sampled_from([Digits, Circular]))
def test_digit_codes_are_exact_at_any_length(values, code):
    assert code(25).decode(code(25).encode(values)) == values


@pytest.mark.parametrize("code", [Digits(3), Circular(3)])
def test_exact_means_every_digit(code):
    found = code.metrics(code.encode([123, 124, 923, 23]), code.encode([123] * 4), np.ones(4))
    assert found["exact"].value == 0.25


def test_a_class_that_training_never_had_is_never_right():
    code = Classes(["x", "y"])
    assert code.metrics(code.encode(["x", "x"]), code.encode(["x", "z"]), np.ones(2))["accuracy"].value == 0.5


SPLITS = np.array(["train"] * 400 + ["val"] * 100 + ["test"] * 100)


def fitted(states, *targets):
    def chunks(mask):
        return (
            (rows[mask[rows]], states[rows[mask[rows]]])
            for rows in np.array_split(np.arange(600)[::-1], 5)
            if mask[rows].any()
        )

    return fit_targets(chunks, targets, [PENALTIES] * len(targets))


def test_a_planted_direction_is_found_and_the_control_is_not():
    rng = np.random.default_rng(0)
    values, direction = rng.integers(100, 1000, 600), np.linalg.qr(rng.normal(size=(24, 1)))[0][:, 0]
    noise = rng.normal(size=(600, 24))
    states = noise - 0.99 * np.outer(noise @ direction, direction) + np.outer(np.log2(values), direction)
    target = Target("a", Magnitude(), values.tolist(), np.full(600, 3), SPLITS)
    control = target.control(0)
    found = fitted(states, target, control)
    assert score(target, found["0.test"])["r2"].value > 0.999
    assert found["0.weight"][:, 0] @ direction / np.linalg.norm(found["0.weight"]) > 0.999
    assert score(control, found["1.test"])["r2"].value < 0.05


def test_class_probes_equal_scikit_learn():
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 4, 600)
    states = rng.normal(size=(600, 12)) + 1.5 * np.eye(12)[labels]
    target = Target("x", Classes([0, 1, 2, 3]), labels.tolist(), np.ones(600), SPLITS)
    found = fitted(states, target)
    theirs = RidgeClassifier(found["0.choice"][0]).fit(states[:400], labels[:400]).predict(states[500:])
    assert target.code.decode(found["0.test"]) == theirs.tolist()
    assert score(target, found["0.test"])["accuracy"].value > 0.5


def test_noise_has_no_held_out_auc():
    rng = np.random.default_rng(0)
    target = Target("correct", Binary(), (rng.random(600) < 0.3).tolist(), np.ones(600), SPLITS)
    found = score(target, fitted(rng.normal(size=(600, 500)), target)["0.test"])["auc"]
    assert found.low < 0.5 < found.high


def test_the_control_has_the_same_length_and_another_rows_value():
    values = list(range(700, 1300))
    target = Target("a", Magnitude(), values, np.array([len(str(v)) for v in values]), SPLITS)
    control = target.control(0).values
    assert all(len(str(x)) == len(str(y)) and x != y for x, y in zip(values, control, strict=True))
    assert sorted(control[500:]) == values[500:]


def test_the_mlp_learns_what_no_line_can():
    x = np.random.default_rng(0).normal(size=(3200, 4)) * 100 + 500
    y = np.abs(x[:, :1] - 500)
    errors = fit_and_predict(x[:3000], y[:3000], x[3000:], seed=0) - y[3000:]
    assert np.mean(errors**2) < 0.2 * y.var()
    assert np.mean((Ridge().fit(x[:3000], y[:3000]).predict(x[3000:]) - y[3000:, 0]) ** 2) > 0.9 * y[3000:].var()


def test_a_studys_probe_equals_scikit_learn_on_reference_states(study, adder, words):
    answers, figure = study.tables["answers"], study.summary["probe.b.r2"]
    layer, penalty = figure["setting"]["layer"], figure["setting"]["penalty"]
    states = np.array(
        [reference.forward(adder, words(p).input_ids)[1][layer, 4].double().numpy() for p in answers["prompt"]]
    )
    y, train, test = (
        np.log2(answers["b"].to_numpy(float)),
        answers["split"] == "train",
        answers["split"] == "test",
    )
    theirs = Ridge(penalty).fit(states[train], y[train])
    assert figure["value"] == pytest.approx(theirs.score(states[test], y[test]), abs=1e-4)
    assert figure["n"] == 200
    saved = Probe.load(study.folder / "probes" / "b.magnitude.safetensors")
    np.testing.assert_allclose(np.log2(saved(torch.tensor(states))), theirs.predict(states), atol=1e-3)
    assert saved.direction @ theirs.coef_ / np.linalg.norm(theirs.coef_) > 0.999


def test_scrambling_the_test_labels_changes_no_weight_layer_or_penalty(on_adder):
    def run(scrambled):
        def target(p):
            return hash((p.b, p.a)) % 50 if scrambled and p.split == "test" else p.a + p.b

        result = on_adder("probe", target=target, n=300)
        return result.summary["probe.target.r2"], Probe.load(result.folder / "probes/target.number.safetensors")

    (honest, first), (scrambled, second) = run(False), run(True)
    assert honest["setting"] == scrambled["setting"]
    assert np.array_equal(first.weight, second.weight)
    assert scrambled["value"] < 0 < 0.9 < honest["value"]


def test_any_function_at_any_position_gets_the_same_controls(on_adder):
    def run(at):
        return on_adder("probe", target=lambda p: "odd" if p.b % 2 else "even", kind="class", name="parity", at=at)

    seen, early = run("b.last"), run("a.last")
    assert seen.summary["probe.parity.accuracy"]["value"] > 0.95
    assert seen.summary["probe.parity.accuracy_control"]["low"] < 0.55
    assert early.summary["probe.parity.accuracy"]["low"] < 0.55
    assert set(seen.tables["probes"]["arm"]) == {"probe", "control", "length only", "problem only"}
    assert "Reading parity, at b.last" in seen.report.read_text()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"target": lambda p: "x"}, "finite number"),
        ({"target": lambda p: float("nan")}, "finite number"),
        ({"target": lambda p: -1, "kind": "magnitude"}, "above 0"),
        ({"target": lambda p: 1, "kind": "klass"}, "Did you mean 'class'"),
        ({"target": "a", "kind": "class"}, "function"),
        ({"at": "a.digit[5]"}, "no position"),
    ],
)
def test_bad_targets(on_adder, options, cause):
    with pytest.raises(NumleverError, match=cause):
        on_adder("probe", **options)


def test_a_saved_probe_reads_new_prompts_on_its_own_model_only(study, adder, words, adder_folder):
    path, problems = study.folder / "probes/a.magnitude.safetensors", [Problem(15, 20), Problem(85, 20)]
    read = numlever.read(adder, path, problems, tokenizer=words)["read"]
    np.testing.assert_allclose(read, [15, 85], rtol=0.15)
    np.testing.assert_allclose(numlever.read(adder_folder, path, problems, dtype="bfloat16")["read"], read, rtol=0.2)
    with pytest.raises(NumleverError, match="other weights"):
        numlever.read(tiny.random_model(hidden_size=64), path, problems, tokenizer=words)
    with pytest.raises(NumleverError, match="not a probe"):
        Probe.load(study.report)


def test_the_papers_appendices(full_study):
    probes = full_study.tables["probes"].query("metric == 'r2' and kind == 'magnitude' and layer == 2")
    r2 = probes.set_index(["target", "arm", "position"])["value"].sort_index()
    assert r2["b", "probe", "a.last"] < 0.2 < 0.7 < r2["b", "probe", "b.last"]  # b is unknown before it appears
    assert r2["a", "control", "a.last"] < 0.2
    assert r2["a", "mlp", "a.last"] > 0.3
    partial = full_study.tables["partial_numbers"].query("metric == 'aacc' and arm == 'probe' and layer == 0")
    assert partial["position"].tolist() == [f"a.digit[{i}]" for i in range(8)]
    assert partial["value"].iloc[0] > 0.8 > 0.3 > partial["value"].iloc[-1]
    conditions = set(full_study.tables["probe_transfer"]["condition"])
    assert conditions == {"as trained", "template question", "operation sub"}


def test_calculating_from_probes_follows_equations_13_and_14(study):
    read = study.tables["probe_predictions"].query("layer == 1").pivot(index="row", columns="target", values="read")
    answers = study.tables["answers"].loc[read.index].query("predicted > 0")
    truth = answers["answer"].to_numpy(float)
    found = study.tables["probed_arithmetic"].query("layer == 1").set_index(["source", "metric"])["value"]
    sums = (2 ** read["a"] + 2 ** read["b"])[answers.index].to_numpy()
    for source, values in (("probes", sums), ("model", answers["predicted"].to_numpy(float))):
        assert found[source, "log_mse"] == pytest.approx(np.mean(np.log2(values / truth) ** 2))
        assert found[source, "margin"] == pytest.approx(min(np.max(np.abs(values - truth) / truth), 1))


def test_each_target_is_drawn_at_the_position_of_its_headline(full_study):
    home = full_study.tables["probes"].query("home")
    assert set(zip(home["target"], home["position"], strict=True)) == {
        ("a", "a.last"), ("b", "b.last"), ("output", "last"), ("correct", "last")
    }  # fmt: skip
    assert "Reading log2 of b at b.last" in full_study.report.read_text()


def test_few_rows_choose_their_penalty_even_at_full_size(on_adder):
    probes = on_adder("probe", target="b", size="full", n=80, analysis="none").tables["probes"]
    assert set(probes.query("arm == 'control'")["penalty"]) != {0.1}


def test_a_saved_probe_keeps_its_worked_examples(on_adder, adder, words):
    problems = numlever.data(digits=2, n=100)
    result = on_adder("probe", problems, target="b", shots=2, seed=3)
    layer = result.summary["probe.b.r2"]["setting"]["layer"]
    fitted = result.tables["probe_predictions"].query(f"layer == {layer}")
    read = numlever.read(adder, result.folder / "probes/b.magnitude.safetensors", problems, tokenizer=words)["read"]
    np.testing.assert_allclose(np.log2(read[fitted["row"]]), fitted["read"], atol=1e-3)


def test_the_gates_classifier_equals_scikit_learns_and_keeps_a_huge_state_on_its_side():
    rng = np.random.default_rng(0)
    states = rng.standard_normal((300, 12)) * rng.uniform(0.1, 9, 12) + 3
    labels = states[:, 0] / states[:, 0].std() + rng.standard_normal(300) / 2 > np.median(
        states[:, 0] / states[:, 0].std()
    )
    found = fit_logistic(states, labels)
    theirs = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-10, max_iter=1000)).fit(states, labels)
    np.testing.assert_allclose(states @ found[:-1] + found[-1], theirs.decision_function(states), atol=1e-3)
    assert theirs.score(states, labels) > 0.8
    firmer = fit_logistic(states, labels, penalty=10)
    theirs.set_params(logisticregression__C=0.1).fit(states, labels)
    np.testing.assert_allclose(states @ firmer[:-1] + firmer[-1], theirs.decision_function(states), atol=1e-3)

    huge = 1000 * np.sign(found[1]) * np.eye(12)[1] * states[:, 1].std()
    assert huge @ found[:-1] + found[-1] > 0
    found = fit_logistic(np.vstack([states, huge]), np.append(labels, False))
    assert huge @ found[:-1] + found[-1] < 0
    assert np.mean((states @ found[:-1] + found[-1] > 0) == labels) > 0.8


# Of log-probabilities: the 11 classes' probabilities, and none, those or all of the logarithms.
SCALES = [lambda logs, count=count: np.hstack([np.exp(logs[:, :11]), logs[:, :count]]) for count in (0, 11, 75)]


def test_the_error_probe_equals_scikit_learn_on_the_models_own_answers(on_adder, adder, words):
    def steps(problem, answer):
        ids = words(f"{problem.a}+{problem.b}={answer}", return_tensors="pt").input_ids
        seen, layer = [], adder.model.layers[figure["setting"]["layer"]]
        with torch.no_grad(), layer.register_forward_hook(lambda *call: seen.append(call[2][0].reshape(-1, 64))):
            logits = adder(ids).logits[0, 5:]
        return seen[0][5:].double().numpy(), logits.log_softmax(dim=1)

    def by_class(log_probabilities):
        of_digits = log_probabilities.double()[:, 2:12]
        of_others = log_probabilities.double()[:, [0, 1, *range(12, log_probabilities.shape[1])]].logsumexp(dim=1)
        return np.column_stack([of_others, of_digits, log_probabilities.double()[:, likeliest_others()]])

    @cache
    def likeliest_others():
        first_cases = torch.vstack([steps(problem, problem.answer)[1] for problem in train[:100]])[:256]
        ranked = first_cases.exp().mean(dim=0).argsort(descending=True).tolist()
        return [token for token in ranked if token not in range(2, 12)][:64]

    @cache
    def split_outputs(split):
        chosen = [problem for problem in problems if problem.split == split]
        outputs = np.vstack([by_class(steps(problem, problem.answer)[1]) for problem in chosen])
        return outputs, [digit for problem in chosen for digit in f"{problem.answer}$"]

    def output_cases(split, scale):
        outputs, digits = split_outputs(split)
        return scale(outputs), digits

    def merit(classifier, features, digits):
        errors = (classifier.decision_function(features) + 1) / 2 - np.equal.outer(digits, classifier.classes_)
        return classifier.score(features, digits), -np.mean(errors**2)

    problems = numlever.data(digits=2)[:200] + numlever.data(digits=2)[400:600]
    knowing = on_adder("probe", problems, target="error", layers="2-3")
    figure = knowing.summary["probe.error.auc"]
    train = [each for each in problems if each.split == "train"]
    states = np.vstack([steps(each, each.answer)[0] for each in train])
    probe = RidgeClassifier(figure["setting"]["penalty"]).fit(states, [x for p in train for x in f"{p.answer}$"])
    output_probes = [
        max(
            (RidgeClassifier(penalty).fit(*output_cases("train", scale)) for penalty in PENALTIES),
            key=lambda fitted, scale=scale: merit(fitted, *output_cases("val", scale)),
        )
        for scale in SCALES
    ]
    merits = [
        merit(fitted, *output_cases("val", scale))[0] for fitted, scale in zip(output_probes, SCALES, strict=True)
    ]
    output_probe = output_probes[np.argmax(merits)]
    output_scale = SCALES[np.argmax(merits)]
    output_risks = []
    cases, answers = [], []
    for row, problem in ((row, each) for row, each in enumerate(problems) if each.split == "test"):
        wrote, risks = "", []
        while not wrote.endswith("$") and len(wrote) < 4:
            states, chances = steps(problem, wrote)
            digit = token if (token := words.decode(chances[-1].argmax())).isdigit() else "$"
            scores = dict(zip(probe.classes_, probe.decision_function(states[-1:])[0] / 2, strict=True))
            risks.append(-scores.pop(digit) + max(scores.values()))
            if digit != "$" and problem.written.startswith(wrote):
                cases.append((row, not problem.written.startswith(wrote + digit), risks[-1], -float(chances[-1].max())))
                outputs = output_probe.decision_function(output_scale(by_class(chances))[-1:])[0] / 2
                scores = dict(zip(output_probe.classes_, outputs, strict=True))
                output_risks.append(-scores.pop(digit) + max(scores.values()))
            wrote += digit
        answers.append((max(risks), wrote == f"{problem.answer}$"))
    _, wrong, risk, doubt = np.array(cases).T
    assert np.allclose(
        knowing.tables["error_digits"][["row", "wrong", "probe", "confidence"]].astype(float), cases, atol=1e-3
    )
    assert (figure["value"], figure["n"]) == (pytest.approx(roc_auc_score(wrong, risk), abs=1e-3), len(cases))
    assert knowing.summary["probe.error.auc_confidence"]["value"] == pytest.approx(
        roc_auc_score(wrong, doubt), abs=1e-3
    )
    assert figure["value"] > knowing.summary["probe.error.auc_control"]["value"] + 0.03  # the control knows the step
    np.testing.assert_allclose(knowing.tables["error_digits"]["output"], output_risks, atol=2e-3)
    assert knowing.summary["probe.error.auc_output"]["value"] == pytest.approx(
        roc_auc_score(wrong, output_risks), abs=2e-3
    )
    assert knowing.summary["probe.error.auc_columns"]["value"] > figure["value"]  # it adds better with no model at all
    assert figure["verdict"] in ("not clear", "below control")
    kept = knowing.tables["declining"].query("arm == 'probe'")
    assert list(kept["value"]) == [np.mean([right for _, right in sorted(answers)[:count]]) for count in kept["n"]]
    assert list(kept["n"] / len(answers)) == list(kept["coverage"])
    (section,) = (each for each in combined_view().sections(RunResults.load(knowing.folder)) if each.answer)
    assert (section.title, section.rows[0].figure.value) == ("Own errors", figure["value"])
    drawn = pd.DataFrame(section.figures[0].panels[0]["data"]["values"])
    assert list(drawn.query("arm == 'probe'")["value"]) == pytest.approx(list(kept["value"]))


def test_a_model_that_writes_no_digit_has_no_error_probe(on_adder, monkeypatch):
    monkeypatch.setattr("numlever.experiments.probe.wrong_digits.takewhile", lambda *_: ())
    result = on_adder("probe", target="error", layers="0", n=30)
    assert result.summary["probe.error.auc"]["value"] is None
    assert "0 of the 0 digits" in str(result)
    with pytest.raises(NumleverError, match="Leave --at out"):
        on_adder("probe", target="error", at="last")


def test_the_error_probe_scores_no_digit_of_a_restated_operand(on_adder, words, monkeypatch):
    generate = Work.generate

    def restating(work, label, prompts, *rest):
        (answers,) = generate(work, label, prompts, *rest)
        for row in range(0, len(prompts), 2):
            answers.tokens[row] = (*prompts[row].ids, *words("7\n").input_ids)
            answers.values[row] = 7
        return [answers]

    options = {"target": "error", "n": 400, "layers": 3}
    every_row = on_adder("probe", out="plain", **options).summary["probe.error.auc"]["n"]
    monkeypatch.setattr(Work, "generate", restating)
    half = on_adder("probe", out="restating", **options).summary["probe.error.auc"]["n"]
    assert 0.35 < half / every_row < 0.62
