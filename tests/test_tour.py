import pytest

import numlever
from numlever import NumleverError


def test_it_tells_five_steps_in_few_words_and_ends_with_a_sum_to_try(adder_folder, monkeypatch):
    monkeypatch.setattr("numlever.experiments.repair.pointing.guide.STEPS", 20)
    monkeypatch.setattr("numlever.experiments.repair.methods.pointer.GUIDE_BATCHES", 9)
    said = []
    options = {"template": "bare", "digits": 2, "max_tokens": 8, "fit_steps": 2, "progress": False}
    result = numlever.tour(adder_folder, on_step=said.append, **options)
    commands = [part["steps"] for part in result.record["parts"]]
    assert commands == [["eval"], ["probe"], ["map"], ["circuit"], ["repair"]]
    assert len([text for text in said if "figure (95%)" in text]) == 5
    assert sorted(said) == sorted(result.steps)  # no step is told twice
    assert "Fitted on at most 3 digits" in "".join(said[4:])
    assert "an outside network works out the carries" in " ".join("".join(said[4:]).split())
    assert "0 train" not in result.report.read_text()
    assert len(" ".join(text for text in said if not text.startswith("Note")).split()) < 300, "\n".join(said)
    assert result.in_short[-1].startswith("Try next: numlever ")


@pytest.mark.parametrize("options", [{"n": 50}, {"digits": "2-3"}, {"task": "larger"}, {"size": "full"}])
def test_it_refuses_what_it_would_ignore(options):
    with pytest.raises(NumleverError, match="The tour draws its own"):
        numlever.tour("no-such-model", **options)
