"""Every command on a tiny trained model, against the same on the processor."""

from functools import cache, partial
from pathlib import Path
from tempfile import mkdtemp
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import numlever
from gpu.engine import placed
from numlever.engine.sites import Site
from numlever.experiments.reasoning import ablation, continuing, uses
from numlever.experiments.repair.gating import gate, other_text
from numlever.experiments.repair.methods import pointer
from numlever.experiments.repair.pointing import fitting, guide, method
from numlever.experiments.repair.pointing.heads import Heads
from numlever.experiments.tour import plan as tour
from numlever.framework.result import ExperimentResult
from numlever.tasks import draw_problems

ADDER = Path(__file__).parent.parent / "stored/version1/model"
USUAL = {"template": "bare", "digits": 2, "max_tokens": 4, "progress": False}
FEW = {"search_rows": 8, "test_rows": 8}
CARRY = {"n": 400, "variable": "carry", "layers": "1-2", **FEW}
STORIES = {"steps": 2, "template": "{question}"}
RUNS = {  # Each name begins with its command.
    "eval": {"n": 20, "digits": "1-2"},
    "probe": {"n": 150, "layers": "1-2", "target": "a,correct,error"},
    "patch": {"layers": "1-2", "at": "a.last,last", "test_rows": 6},
    "steer": {"n": 150, "layers": "2", "direction": "meandiff,magnitude,oracle", "controls": 1, **FEW},
    "map": {"n": 150, "layers": "2", "controls": 1, "subspace_sites": 1, "subspace_steps": 2, **FEW},
    "circuit": {"edges": True, **CARRY},
    "circuit at every position": CARRY | {"at": "all", "layers": "0-1"},
    "circuit of senders": {"into": "2.value[0,1],2.mlp", "attribution": "relp", **CARRY},
    "transfer": {"tasks": "add,sub", "heads": 2, **CARRY},
    "encoding": {"search_rows": 6, "test_rows": 20},
    "reasoning": {"n": 5, "solutions": "given", "layers": "1", **STORIES},
    "reasoning on samples": {"n": 2, "temperature": 1.0, "samples": 3, "shots": 0, "questions": "errors", **STORIES},
    "repair": {"n": 150, "method": "vector,lowrank,calculator", "fit_steps": 2, "rank": 2, "lengths": "none", **FEW},
    "repair by pointing": {"n": 60, "method": "pointer", "fit_steps": 2, "fit_digits": 3, "lengths": "none", **FEW},
    "tour": {},
    "study": {"n": 150, "layers": "2", "experiments": "probe,patch", "test_rows": 6},
}
REACHES = {  # figures that show that so small a run has left no step out
    "eval": "eval.accuracy",
    "probe": "probe.correct.auc probe.error.auc",
    "patch": "patch.mean_effect patch.logit_difference",
    "steer": "steer.meandiff.fixed",
    "map": "map.carry.steerable map.carry.interchange",
    "circuit": "circuit.carry.gap circuit.carry.edges_for_90",
    "circuit at every position": "circuit.carry.heads_restored",
    "circuit of senders": "circuit.carry.2.mlp.senders_all",
    "transfer": "transfer.add.add.kept",
    "encoding": "encoding.full.gain",
    "reasoning": "reasoning.follows_text reasoning.ablation.other_tokens.control",
    "reasoning on samples": "reasoning.accuracy",
    "repair": "repair.lowrank.accuracy",
    "repair by pointing": "repair.pointer.accuracy",
    "tour": "map.carry.steerable reasoning.ablation.other_tokens.control",
    "study": "patch.mean_effect",
}


@cache
def adder(*devices):
    """In float64, so that no device rounds a close choice the other way."""
    hf = AutoModelForCausalLM.from_pretrained(ADDER, dtype=torch.float64, use_kernels=False)
    return numlever.Model(placed(hf, devices), AutoTokenizer.from_pretrained(ADDER))


@cache
def result(name, *devices):
    """With few prompts for the gate and the guide. The pointer's heads are given, one on each card."""
    heads = Heads([Site(1, "pattern", 0), Site(2, "pattern", 3)], np.eye(2, 4, dtype=np.float32), [])
    with (
        patch.object(gate.Gating, "_count", lambda _, usual, __: 8 if usual is gate.CALCULATIONS else 1),
        patch.object(other_text, "ORDINARY_TEXT", other_text.ORDINARY_TEXT[:1]),
        patch.multiple(Heads, of=lambda *_: heads, neuron_ablations=lambda *_: None),
        patch.multiple(pointer, GUIDE_BATCHES=2, POINTER_BATCH=4),
        patch.object(method, "SHORT_PROBLEMS", 32),
        patch.object(fitting, "POINTER_BATCH", 4),
        patch.object(guide, "STEPS", 2),
        patch.object(ablation, "adding_heads", _two_heads),
        patch.object(uses.UsesStep, "_checks_continuations", False),  # The adder can go on with no word problem.
        patch.multiple(continuing, LENGTH_FACTOR=0, SPARE_TOKENS=3),
        patch.multiple(tour, draw_problems=_few_problems, SOLUTIONS=5),
    ):
        return getattr(numlever, name.split()[0])(adder(*devices), out=mkdtemp(dir="."), **USUAL | RUNS[name])


def _two_heads(context, seed):
    return numlever.Circuit.of(context.work.model, ["1.head[0]", "2.head[3]"]), ExperimentResult()


def _few_problems(op, digits, counts, *rest):
    return draw_problems(
        op, digits, {split: min(count, 30 if split == "train" else 4) for split, count in counts.items()}, *rest
    )


def assert_alike(found, wanted):
    assert list(found) == list(wanted)
    for name, table in wanted.items():
        pd.testing.assert_frame_equal(found[name], table, rtol=1e-3, atol=1e-3, obj=f"The table {name}")


def gives_the_processors_tables(run, devices):
    found, wanted = result(run, *devices), result(run, "cpu")
    measured = [name for name, figure in wanted.summary.items() if figure.get("value") is not None]
    assert set(REACHES[run].split()) <= set(measured), measured
    assert run != "reasoning" or 1 in wanted.tables["edited_replies"]["layer"].tolist()
    assert_alike(found.tables, wanted.tables)


def saved_files_act_as_on_the_processor(devices):
    """Through `ask`, `read` and `attach`."""
    runs = ("repair", "repair by pointing")
    repairs = [file for run in runs for file in sorted(result(run, "cpu").folder.glob("repairs/*"))]
    probe = numlever.Probe.load(min(result("probe", "cpu").folder.glob("probes/a*")))
    lever = numlever.Lever("size", (probe.layer,), "answer", probe.weight.T[:1], probe.model, probe.prompt)

    ungated = {file: numlever.Repair.load(file) for file in repairs if file.stem != "calculator"}
    for repair in ungated.values():
        del repair.arrays["gate"]  # which might keep it from acting

    def used(model):
        tables = {"read": numlever.read(model, probe, [numlever.Problem(12, 34)])}
        for number, edit in enumerate(
            [{"lever": lever}, *({"repair": file} for file in repairs), {"template": "bare"}]
        ):
            asked = numlever.ask("47 + 38", model, max_tokens=4, **edit)
            tables |= {f"{name} {number}": table for name, table in asked.tables.items()}
        ids = model.tokenizer(["47+38="], return_tensors="pt").to(model.network.device)
        for file, repair in ungated.items():
            with repair.attach(model, tokenizer=model.tokenizer):
                tables[file] = pd.DataFrame(model.hf.generate(**ids, max_new_tokens=2, pad_token_id=0).tolist())
        return tables | numlever.inspect(model, digits=2).tables

    assert_alike(used(adder(*devices)), used(adder("cpu")))


def texts_are_read_as_on_the_processor(devices):
    file = Path(mkdtemp(dir="."), "texts.txt")
    file.write_text("\n".join("12" + "+34" * count + "=" for count in range(1, 6)))

    def tables(model):
        result = numlever.probe(model, texts=file, n=60, layers=1, progress=False, out=mkdtemp(dir="."))
        read = numlever.read(model, result.folder / "probes/number.magnitude.safetensors", "47+385=")
        return {"read": read, "by layer": result.tables["text_probes"]}

    assert_alike(tables(adder(*devices)), tables(adder("cpu")))


def edits_are_scored_as_on_the_processor(devices):
    def scored(model):
        circuit = numlever.Circuit.of(model, ["1.head[0]", "2.head[3]"])
        circuit = circuit.with_means(model, ["12+34=", "47+38=", "65+29="])
        edits = {"halved": [numlever.Apply("1.mlp", lambda h: h / 2, at="all")], "ablated": circuit.ablation("heads")}
        return numlever.eval(model, n=20, edits=edits, out=mkdtemp(dir="."), **USUAL)

    wanted = scored(adder("cpu"))
    assert wanted.summary["eval.halved.kept"]["value"] < 1
    assert wanted.summary["eval.ablated.kept_random"]["value"] is not None
    assert_alike(scored(adder(*devices)).tables, wanted.tables)


CHECKS = {name: partial(gives_the_processors_tables, name) for name in RUNS}
CHECKS["eval with edits"] = edits_are_scored_as_on_the_processor
CHECKS["probe with texts"] = texts_are_read_as_on_the_processor
CHECKS["saved files"] = saved_files_act_as_on_the_processor
