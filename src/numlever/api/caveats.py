"""The notes with which a run begins: what a reader of its figures must know about the model and the problems."""

from collections.abc import Sequence

from numlever.engine.attaching import attachments_of
from numlever.engine.identity import is_opaque
from numlever.engine.loading import differs_from_file
from numlever.framework.result import ExperimentResult
from numlever.methods.dataset import Dataset
from numlever.methods.work import Work
from numlever.tasks import Wording

_COMPARED_PROMPTS = 100  # So many prompts are tokenised both by the loaded tokenizer and by its tokenizer.json.


def caveats(work: Work, data: Dataset, users_wording: Wording, remarks: Sequence[str]) -> ExperimentResult:
    """Returns a result that holds only notes.

    Args:
        work: The model, with its token limit.
        data: The problems of the run's first part.
        users_wording: The wording that the settings ask for. Teacher forcing may have changed that of `data`.
        remarks: Sentences about the problems, such as which rows were left out.
    """
    model = work.model
    result = ExperimentResult()
    for remark in remarks:
        result.note("data", remark)

    chat = data.wording.frame(model.tokenizer)
    if chat and chat.lead and data.wording != users_wording:
        result.note("prompt", f"Each reply is begun with {chat.lead!r}, so that its answer can follow at once.")

    if model.checks["engine"].startswith("plain"):
        result.note("model", f"The engine is {model.checks['engine']}.")
    if attachments_of(model.network.blocks):
        result.note("model", "An edit is attached to the model, and acts in every figure, the plain answers too.")
    elif is_opaque(model.hf):
        result.note("model", "The model has hooks of its own or offloaded weights, so no stored work is reused.")

    n_too_long = sum(len(prompt.answer_ids) >= work.max_tokens for prompt in data.prompts)
    if n_too_long:
        result.note(
            "eval", f"{n_too_long:,} right answers cannot be written and ended within the limit. Raise --max-tokens."
        )

    problems = data.problems[:_COMPARED_PROMPTS]
    texts = [data.wording.text(problem, model.tokenizer)[0] + problem.written for problem in problems]
    if differs_from_file(model.tokenizer, texts):
        result.note("model", "The loaded tokenizer, which is used, splits these prompts unlike its tokenizer.json.")
    return result
