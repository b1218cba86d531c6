"""The four groups of settings that every experiment contains."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

from numlever.errors import NumleverError
from numlever.settings.base import Settings, setting
from numlever.settings.kinds import (
    ANYTHING,
    FUNCTION,
    OPTIONS,
    PATH,
    STOP,
    SWITCH,
    TEXT,
    choice,
    ranges,
    whole,
)
from numlever.tasks import OPERATIONS, AnswerRule, Prompt, Task, Wording
from numlever.tasks.answers.integer import RULES
from numlever.tasks.builtin import TASKS
from numlever.tasks.prompts.wording import ENDING_TOKENS, FIRST_TOKENS

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M"
MOST_DIGITS = 100


@dataclass(frozen=True, eq=False)
class ProblemSettings(Settings):
    """Which problems a command works on, and how they are split."""

    panel = "Problems"

    task: Any = setting(
        ANYTHING.accepting("Task | str"), f"{', '.join(TASKS)}, or your own as FILE.py:NAME. Default: arithmetic."
    )
    data: str | None = setting(PATH, "A file of arithmetic problems: CSV, JSON, Parquet or text.")
    encoding: str | None = setting(
        TEXT, "The encoding of the --data file, such as cp1251. Default: Unicode, or Windows-1252."
    )
    op: str = setting(
        choice(*OPERATIONS),
        f"The operation: {', '.join(OPERATIONS)}. It is required where a template or a file names none.",
        "add",
    )
    digits: tuple[int, ...] | None = setting(
        ranges(1, MOST_DIGITS),
        "Digits in each operand, as 5 or 2-10. Default: 5, but 4 for patch, 2 for encoding, 3 for transfer and "
        "the task sums, and 2-10 with --size full.",
    )
    operands: int | None = setting(
        whole(3, 5), "How many numbers each problem adds, from 3 up. It selects the task sums."
    )
    n: int | None = setting(
        whole(1),
        "The number of problems, split 80/10/10 into train, validation and test. Default: 700, of which 200 are "
        "for testing; patch scores 32, and repair 1,000.",
    )
    split_by: str = setting(
        TEXT, "What is hashed to assign a split: problem, or one input such as a, to hold out its values.", "problem"
    )
    seed: int = setting(whole(0, 2**64 - 1), "The random seed for the problems, the controls and the fits.", 0)
    size: str = setting(choice("quick", "full"), "quick, or full for the sample sizes of Zhu et al.", "quick")


@dataclass(frozen=True, eq=False)
class PromptSettings(Settings):
    """How a problem is put to the model, and how its answer is read."""

    panel = "Prompt"

    template: str | None = setting(
        TEXT,
        r"The prompt: question, numprobe, bare, spaced, or a text with {a} and {b}, in which \n is a line break and "
        r"\\n is not. Default: question, or the task's own.",
    )
    shots: int = setting(whole(0, 1000), "The number of few-shot examples before each problem.", 0)
    chat: bool = setting(SWITCH, "Wrap each problem in the chat template.", False)
    chat_options: Mapping[str, Any] | None = setting(
        OPTIONS, "Options for the chat template, as enable_thinking=false."
    )
    prefill: str | None = setting(
        TEXT, "Text that begins each reply. It may use the template's fields, as in '{a} {op} {b} = '."
    )
    bos: bool = setting(SWITCH, "Start each prompt with the start token, if the tokenizer does not add it.", False)
    answer: str | None = setting(
        choice(*RULES, "word"),
        "Read the first answer, the final one of a whole reply, or only the first word. "
        "Default: first; with --chat, final.",
    )
    max_tokens: int | None = setting(
        whole(1, 131_072),
        "The most tokens to generate for an answer. Default: 30, or more for longer answers; with --answer final, "
        "512, or 4,096 for a model that thinks.",
    )
    stop: Any = setting(STOP, "A stop sequence for generation, in place of the one that --answer implies.")
    parse: Any = setting(FUNCTION, "Your own function that reads the answer from a reply, as FILE.py:NAME.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.chat_options and not self.chat:
            raise NumleverError("--chat-options go to the chat template. Add --chat.")
        if not self.answer:
            object.__setattr__(self, "answer", "final" if self.chat else "first")

    def wording(self, seed: int) -> Wording:
        """Returns what turns problems into prompts. `seed` draws the worked examples."""
        return Wording(self.template, self.shots, self.chat, seed, self.prefill, self.chat_options, self.bos)

    def rule(self, task: Task, problems: Sequence[Any]) -> AnswerRule:
        """Returns the rule that ends and parses the model's answers to these problems."""
        return task.rule(problems, str(self.answer), self.chat, self.parse, self.stop)

    def token_limit(self, wording: Wording, tokenizer: Any, hf: Any, prompts: Iterable[Prompt] = ()) -> int:
        """Returns the user's limit, or a default within which the right answer to each of `prompts` can end."""
        if self.max_tokens:
            return self.max_tokens
        if self.answer == "final":
            return wording.final_tokens(tokenizer, hf.config.get_text_config(decoder=True))
        return max([FIRST_TOKENS, *(len(prompt.answer_ids) + ENDING_TOKENS for prompt in prompts)])


@dataclass(frozen=True, eq=False)
class LoadingSettings(Settings):
    """How the model is loaded."""

    panel = "Model"

    device: str = setting(TEXT, "The device to run on, such as cpu, cuda or cuda:1.", "auto")
    dtype: str = setting(
        choice("auto", "float32", "bfloat16", "float16").accepting("str | torch.dtype"),
        "float32, bfloat16 or float16. Default: float32, or bfloat16 on a GPU that has it.",
        "auto",
    )
    revision: str | None = setting(TEXT, "The branch, tag or commit of the model to load.")
    trust_remote_code: bool = setting(SWITCH, "Run code that comes with the model.", False)


@dataclass(frozen=True, eq=False)
class ClusterSettings(Settings):
    """Whether the work is spread over Ray, and over how many workers."""

    panel = "Cluster"

    ray: str | None = setting(TEXT, "Spread the work over Ray: a cluster's address, or local.")
    workers: int | None = setting(
        whole(1, 1024), "The number of Ray actors, each with a copy of the model. Default: one per GPU or node."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.workers and not self.ray:
            raise NumleverError("--workers counts Ray actors. Add --ray local, or --ray with a cluster's address.")


class RunSettings(Protocol):
    """The settings of any experiment, as the code that is common to all experiments sees them."""

    @property
    def problems(self) -> ProblemSettings: ...

    @property
    def prompt(self) -> PromptSettings: ...

    @property
    def loading(self) -> LoadingSettings: ...

    @property
    def cluster(self) -> ClusterSettings: ...

    def flat(self) -> dict[str, Any]: ...

    def changed(self, **changes: Any) -> Self: ...
