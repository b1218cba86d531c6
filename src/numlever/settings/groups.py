"""One class for each command. A field is its keyword argument, its flag, and its entry in run.json.

None stands for a default that depends on the task, the size or the model.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self, TypeVar

from numlever.errors import NumleverError, unknown
from numlever.experiments.repair.catalogue import REPAIRS
from numlever.experiments.steer.catalogue import DIRECTIONS
from numlever.settings.kinds import (
    ANYTHING,
    FUNCTION,
    OPTIONS,
    POSITIVE,
    SHARE,
    SITE,
    STOP,
    SWITCH,
    TEXT,
    Kind,
    choice,
    names_or_vectors,
    or_none,
    ranges,
    several,
    whole,
)
from numlever.tasks import OPERATIONS, AnswerRule, Prompt, Task, Wording
from numlever.tasks.answers.integer import RULES
from numlever.tasks.builtin import TASKS
from numlever.tasks.prompts.wording import ENDING_TOKENS, FIRST_TOKENS

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M"
MOST_DIGITS = 100

ANALYSES = ("exact", "positions", "mlp", "partial", "transfer")
EXPERIMENTS = ("eval", "probe", "patch", "steer", "map", "circuit", "encoding", "repair")

Other = TypeVar("Other", bound="Settings")


def setting(kind: Kind, help: str, default: Any = None) -> Any:
    return field(default=default, metadata={"kind": kind, "help": help})


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True, eq=False)
class Settings:
    def __post_init__(self) -> None:
        for each in fields(self):
            value = getattr(self, each.name)
            parsed = each.default if value is None else each.metadata["kind"].convert(flag_of(each.name), value)
            object.__setattr__(self, each.name, parsed)

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """Refuses a setting that would be ignored."""
        known = [each.name for each in fields(cls)]
        for name in values.keys() - known:
            raise unknown("setting", name, known)
        return cls(**values)

    def narrowed(self, kind: type[Other], **changes: Any) -> Other:
        """Those of these settings that another class has."""
        return kind(**{each.name: getattr(self, each.name, None) for each in fields(kind)} | changes)


@dataclass(frozen=True, eq=False)
class ProblemSettings(Settings):
    task: Any = setting(ANYTHING, f"{', '.join(TASKS)}, or your own as FILE.py:NAME. Default: arithmetic.")
    data: str | None = setting(TEXT, "A file of arithmetic problems: CSV, JSON, Parquet or text.")
    encoding: str | None = setting(TEXT, "That file's encoding, such as cp1251. Default: Unicode, or Windows-1252.")
    op: str = setting(
        choice(*OPERATIONS),
        f"The operation: {', '.join(OPERATIONS)}. Needed where a template or a file names none.",
        "add",
    )
    digits: tuple[int, ...] | None = setting(
        ranges(1, MOST_DIGITS), "Operand lengths, as 5 or 2-10. Default: 5; patch: 4; encoding: 2; sums: 3; full: 2-10."
    )
    operands: int | None = setting(whole(3, 5), "Sums of so many numbers, from 3 up. It picks the task sums.")
    n: int | None = setting(
        whole(1), "Problems in all, split 80/10/10. Default: 700, of which 200 test; patch scores 32, and repair 1,000."
    )
    split_by: str = setting(TEXT, "What is hashed for the split: the problem, or one input, such as a.", "problem")
    seed: int = setting(whole(0, 2**64 - 1), "Draws the problems, and seeds the controls and fits.", 0)
    size: str = setting(choice("quick", "full"), "quick, or full for the paper's sizes.", "quick")


@dataclass(frozen=True, eq=False)
class PromptSettings(Settings):
    template: str | None = setting(
        TEXT,
        r"question, numprobe, bare, spaced, or a text with {a} and {b}, in which \n is a line break and \\n is not. "
        "Default: question, or the task's own.",
    )
    shots: int = setting(whole(0, 1000), "Worked examples before each problem.", 0)
    chat: bool = setting(SWITCH, "Wrap each problem in the chat template.", False)
    chat_options: Mapping[str, Any] | None = setting(OPTIONS, "For the chat template, as enable_thinking=false.")
    prefill: str | None = setting(TEXT, "Begins each reply, with the template's fields, as in '{a} {op} {b} = '.")
    answer: str | None = setting(
        choice(*RULES, "word"),
        "Read the first answer, the final one of a whole reply, or only the first word. "
        "Default: first; with --chat, final.",
    )
    max_tokens: int | None = setting(
        whole(1, 131_072),
        "The most tokens in an answer. Default: 30, or more for longer answers; final: 512, or 4,096 if it thinks.",
    )
    stop: Any = setting(STOP, "A text at which an answer ends, in place of the rule's own ending.")
    parse: Any = setting(FUNCTION, "Your own function from a text to its answer, as FILE.py:NAME.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.chat_options and not self.chat:
            raise NumleverError("--chat-options go to the chat template. Add --chat.")
        object.__setattr__(self, "answer", self.answer or ("final" if self.chat else "first"))

    @property
    def wording(self) -> Wording:
        return Wording(self.template, self.shots, self.chat, getattr(self, "seed", 0), self.prefill, self.chat_options)

    def rule(self, task: Task, problems: Sequence[Any]) -> AnswerRule:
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
    device: str = setting(TEXT, "cpu, cuda, cuda:1 and so on.", "auto")
    dtype: str = setting(
        choice("auto", "float32", "bfloat16", "float16"),
        "float32, bfloat16 or float16. Default: float32, or bfloat16 on a GPU that has it.",
        "auto",
    )
    revision: str | None = setting(TEXT, "A branch, tag or commit of the model.")
    trust_remote_code: bool = setting(SWITCH, "Run code that comes with the model.", False)


@dataclass(frozen=True, eq=False)
class ClusterSettings(Settings):
    ray: str | None = setting(TEXT, "Spread the work over Ray: a cluster's address, or local.")
    workers: int | None = setting(
        whole(1, 1024), "Ray actors, each with its own copy of the model. Default: one a GPU or node."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.workers and not self.ray:
            raise NumleverError("--workers counts Ray actors. Add --ray local, or --ray with a cluster's address.")


@dataclass(frozen=True, eq=False)
class AskSettings(LoadingSettings, PromptSettings):
    """For `ask` and `read`."""


@dataclass(frozen=True, eq=False)
class InspectSettings(AskSettings, ProblemSettings):
    pass


@dataclass(frozen=True, eq=False)
class EvalSettings(ClusterSettings, InspectSettings):
    """What every command that makes a run has."""


@dataclass(frozen=True, eq=False)
class Layered(EvalSettings):
    layers: tuple[int, ...] | None = setting(
        ranges(0, 9999), "Layers to use, as 4 or 0-7,20. Default: all, though a quick sweep tries only some."
    )


@dataclass(frozen=True, eq=False)
class Placed(Layered):
    at: tuple[str, ...] | None = setting(several(TEXT), "Named positions, as a.last,last; or all.")
    site: str | None = setting(
        SITE, "A part of each block: attention, mlp, head, neuron or pattern; or as 24.head[0,2]. Default: its output."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.site and "." in self.site:
            if self.layers:
                raise NumleverError(f"--site {self.site} names its layer. Leave that out, or --layers.")
            layer, part = self.site.split(".")
            object.__setattr__(self, "layers", ranges(0, 9999).convert("--site", layer))
            object.__setattr__(self, "site", part)


@dataclass(frozen=True, eq=False)
class Penalised(Layered):
    penalty: float | None = setting(POSITIVE, "The ridge penalty. Default: 0.1; small runs choose it on validation.")


@dataclass(frozen=True, eq=False)
class Swept(Layered):
    test_rows: int | None = setting(whole(1), "The most rows that a sweep scores.")


@dataclass(frozen=True, eq=False)
class Searching(Swept):
    search_rows: int | None = setting(whole(1), "The most validation rows in a search. Default: by size.")


@dataclass(frozen=True, eq=False)
class Targeted(Penalised):
    target: tuple[str, ...] | None = setting(
        several(TEXT), "What to read: an input such as a, a variable, output, correct or error. Default: all but error."
    )
    analysis: tuple[str, ...] | None = setting(
        several(choice(*ANALYSES, "all", "none")),
        f"More to measure, from {','.join(ANALYSES)}; or all, or none. Default: exact.",
    )


@dataclass(frozen=True, eq=False)
class ProbeSettings(Targeted, Placed):
    def __post_init__(self) -> None:
        super().__post_init__()
        if self.site and self.site.startswith("pattern"):
            raise NumleverError("A pattern is as wide as its prompt, so no one probe fits it. Use --site head.")


@dataclass(frozen=True, eq=False)
class Donated(Swept):
    donor: Any = setting(ANYTHING, "A variable or an input in which donors differ. Default: the task's own donor.")


@dataclass(frozen=True, eq=False)
class PatchSettings(Donated, Placed):
    pass


@dataclass(frozen=True, eq=False)
class CircuitSettings(Searching):
    variable: tuple[str, ...] | None = setting(several(TEXT), "Variables of the task, or answer. Default: all.")
    exact: bool = setting(SWITCH, "Patch every head, and not only those that attribution ranks first.", False)
    gradients: int = setting(
        whole(1, 256), "Gradients that an attribution averages, on the way to the donor: integrated gradients.", 1
    )


@dataclass(frozen=True, eq=False)
class EncodingSettings(Searching):
    pass


@dataclass(frozen=True, eq=False)
class Controlled(Searching):
    controls: int | None = setting(
        whole(1, 1000),
        "Random directions that each get a direction's search. A verdict needs 19. Default: 1; full: 19.",
    )


@dataclass(frozen=True, eq=False)
class Interchanging(Penalised, Controlled):
    subspace_sites: int | None = setting(
        whole(0, 1000),
        "Sites at which a subspace is learnt; 0 for no interchange. Default: 2; quick study: 1; full: 4.",
    )
    subspace_steps: int | None = setting(
        whole(1, 100_000), "Steps of learning a subspace, of 32 pairs each. Default: 120; quick study: 20; full: 500."
    )
    subspace_rank: int | None = setting(
        whole(1, 65_536, "width"),
        "A learnt subspace's rank. Default: 16, or what the class means span if that is more.",
    )


@dataclass(frozen=True, eq=False)
class MapSettings(Interchanging):
    variable: tuple[str, ...] | None = setting(
        several(TEXT), "Variables of the task, magnitude or correct. Default: all, with the causes of error."
    )


@dataclass(frozen=True, eq=False)
class SteerSettings(Penalised, Controlled):
    direction: tuple[Any, ...] | None = setting(
        names_or_vectors(choice(*DIRECTIONS)),
        f"From {','.join(DIRECTIONS)}; or a saved probe, lever or .npy vector. "
        "Default: meandiff,oracle,random; full: all.",
    )
    strength: tuple[float, ...] | None = setting(
        or_none(several(POSITIVE)), "Absolute strengths to try, as 2,10; or none."
    )
    relative: tuple[float, ...] | None = setting(
        or_none(several(POSITIVE)), "Strengths as shares of the layer's mean norm, as 0.1,0.3; or none."
    )
    window: tuple[int, ...] | None = setting(
        ranges(1, 9999), "Layers in a window of magnitude steering. Default: 6; full: 6,5."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.strength == self.relative == ():
            raise NumleverError("--strength and --relative are both none. Give a strength for one of them.")


@dataclass(frozen=True, eq=False)
class RepairSettings(Searching):
    method: tuple[str, ...] | None = setting(
        several(choice(*REPAIRS)), f"From {','.join(REPAIRS)}. Default: all; quick study: vector."
    )
    fit_steps: int | None = setting(whole(1), "Steps of gradient descent. Default: by method.")
    fit_digits: int = setting(whole(1, MOST_DIGITS), "The longest operands that the pointer is fitted on.", 6)
    random_heads: bool = setting(SWITCH, "Fit the pointer on as many random heads too, as a control.", False)
    random_mlps: bool = setting(SWITCH, "Fit the pointer again with the MLPs above its heads re-initialised.", False)
    lengths: tuple[int, ...] | None = setting(
        or_none(ranges(1, MOST_DIGITS)),
        "Other lengths to score, or none. Default: the next two; pointer: 2,10,20,30 too.",
    )
    rank: int | None = setting(
        whole(1, 65_536, "width"), "The rank of lowrank. Default: what 0.2% of the model's size allows."
    )
    hardness: float | None = setting(
        SHARE,
        "The share of a fresh problem's columns put at the brink of a carry, after 300 steps. Default: by method.",
    )
    wordings: str = setting(
        choice("same", "many"), "Fit on the same template that is tested, or on many others and never on it.", "same"
    )
    start_from: str | None = setting(TEXT, "A saved repair, to go on fitting.")


@dataclass(frozen=True, eq=False)
class StudySettings(RepairSettings, SteerSettings, Interchanging, Donated, Targeted):
    experiments: tuple[str, ...] | None = setting(
        several(choice(*EXPERIMENTS)), f"From {','.join(EXPERIMENTS)}. Default: all."
    )


@dataclass(frozen=True, eq=False)
class TourSettings(EvalSettings):
    fit_steps: int = setting(whole(1), "Steps of fitting the pointer.", 64)


SETTINGS: dict[str, type[Any]] = {
    "data": ProblemSettings,
    "inspect": InspectSettings,
    "read": AskSettings,
    "ask": AskSettings,
    "eval": EvalSettings,
    "probe": ProbeSettings,
    "patch": PatchSettings,
    "steer": SteerSettings,
    "map": MapSettings,
    "circuit": CircuitSettings,
    "encoding": EncodingSettings,
    "repair": RepairSettings,
    "study": StudySettings,
    "tour": TourSettings,
}


def settings_of(command: str) -> list[str]:
    return [each.name for each in fields(SETTINGS[command])]
