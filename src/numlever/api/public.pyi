# Written by `make stub`. Do not edit.
# ruff: noqa
# fmt: off
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from numlever.api.arguments import Problems
from numlever.api.result import Result
from numlever.experiments.encoding.codes import Code
from numlever.experiments.repair.repair import Repair
from numlever.methods.circuits.circuit import Circuit
from numlever.methods.lever import Lever
from numlever.methods.probes import Probe
from numlever.tasks import Problem, Task

def ask(
    text: str | Problem,
    model: Any = None,
    *,
    tokenizer: Any = None,
    repair: Repair | str | Path | None = None,
    lever: Lever | str | Path | None = None,
    code: Code | str | Path | None = None,
    column: int | None = None,
    value: int | None = None,
    scale: float | None = None,
    strength: float | None = None,
    dry_run: bool = False,
    template: str | None = None,
    shots: int = 0,
    chat: bool = False,
    chat_options: str | Mapping[str, Any] | None = None,
    prefill: str | None = None,
    bos: bool = False,
    answer: str | None = None,
    max_tokens: int | None = None,
    stop: str | Sequence[str] | Callable[[str], bool] | None = None,
    parse: str | Callable[..., Any] | None = None,
    device: str = 'auto',
    dtype: str | torch.dtype = 'auto',
    revision: str | None = None,
    trust_remote_code: bool = False,
) -> Result:
    r"""Shows one problem's logits at each step, and its answer, in the clean run and under one intervention.

    The intervention is a saved repair, lever or code, which brings its own model and prompt. By default it is the
    oracle, which adds the right token's unembedding row at each step.

    Args:
        text: A sum or a question, such as "12345 + 67890", or a `Problem`.
        model: A hub name, a folder, a `Model`, or a transformers model that is already loaded.
        tokenizer: The tokenizer of a transformers model that is already loaded.
        repair: A `Repair`, or its file.
        lever: A `Lever`, or its file.
        code: A `Code`, or its file. It writes `value` in place of an operand.
        column: For the lever of a digit or a carry, the column to write into, from 0 at the units.
        value: The value that the lever or the code writes.
        scale: A multiple of the lever's saved strength.
        strength: The oracle's strength. By default it is just over what flips the answer.
        dry_run: Whether to return an estimate of the cost, and load no weights.
        template: The prompt: question, numprobe, bare, spaced, or a text with {a} and {b}, in which \n is a line
            break and \\n is not. Default: question, or the task's own.
        shots: The number of few-shot examples before each problem. Limit: 1,000.
        chat: Wrap each problem in the chat template.
        chat_options: Options for the chat template, as enable_thinking=false.
        prefill: Text that begins each reply. It may use the template's fields, as in '{a} {op} {b} = '.
        bos: Start each prompt with the start token, if the tokenizer does not add it.
        answer: Read the first answer, the final one of a whole reply, or only the first word. Default: first; with
            --chat, final.
        max_tokens: The most tokens to generate for an answer. Default: 30, or more for longer answers; with
            --answer final, 512, or 4,096 for a model that thinks. Limit: 131,072.
        stop: A stop sequence for generation, in place of the one that --answer implies.
        parse: Your own function that reads the answer from a reply, as FILE.py:NAME.
        device: The device to run on, such as cpu, cuda or cuda:1.
        dtype: float32, bfloat16 or float16. Default: float32, or bfloat16 on a GPU that has it.
        revision: The branch, tag or commit of the model to load.
        trust_remote_code: Run code that comes with the model.

    Returns:
        A `Result` that prints the logits as bars, and has the answers in `summary`.

    Example:
        print(numlever.ask("314 + 159", repair="runs/fix/repairs/vector.safetensors"))
    """

def data(
    file: str | Path | None = None,
    *,
    task: Task | str | None = None,
    data: str | Path | None = None,
    encoding: str | None = None,
    op: str = 'add',
    digits: int | str | Iterable[int] | None = None,
    operands: int | None = None,
    n: int | None = None,
    split_by: str = 'problem',
    seed: int = 0,
    size: str = 'quick',
) -> list[Any]:
    r"""Reads the problems in a file, or draws some.

    Each kind of row that a file cannot give is reported in a warning.

    Args:
        file: A CSV, JSON, Parquet or text file. By default the problems are drawn.
        task: arithmetic, larger, sums, compare, compare_decimals, greater-than, mib, next_numeral, next_word,
            next_month, sum_in_words, or your own as FILE.py:NAME. Default: arithmetic.
        data: A file of arithmetic problems: CSV, JSON, Parquet or text.
        encoding: The encoding of the --data file, such as cp1251. Default: Unicode, or Windows-1252.
        op: The operation: add, sub, mul. It is required where a template or a file names none.
        digits: Digits in each operand, as 5 or 2-10. Default: 5, but 4 for patch, 2 for encoding, 3 for transfer
            and the task sums, and 2-10 with --size full. Limit: 100.
        operands: How many numbers each problem adds, from 3 up. It selects the task sums. Limit: 5.
        n: The number of problems, split 80/10/10 into train, validation and test. Default: 700, of which 200 are
            for testing; patch scores 32, and repair 1,000. Limit: 1,000,000.
        split_by: What is hashed to assign a split: problem, or one input such as a, to hold out its values.
        seed: The random seed for the problems, the controls and the fits. Limit: 18,446,744,073,709,551,615.
        size: quick, or full for the sample sizes of Zhu et al.

    Returns:
        The problems, each with its split.

    Example:
        problems = numlever.data(op="add", digits=3, n=300)
    """

def export(
    file: Lever | Repair | str | Path,
    *,
    to: str = 'gguf',
    out: str | Path | None = None,
    scale: float | None = None,
) -> Path:
    r"""Writes a `constant` repair, or a lever that was scored at every token, as a control vector for llama.cpp.

    llama.cpp adds it at every token of every text, with no gate, so a lever for other positions is refused.

    Args:
        file: A `Lever` or a `Repair`, or the file of one.
        to: The format, which can only be "gguf".
        out: The file to write. By default it has the name of `file`, and is in the working folder.
        scale: A multiple of the saved strength.

    Returns:
        The path of the file that was written.

    Example:
        numlever.export("runs/fix/repairs/constant.safetensors", out="constant.gguf")
    """

def inspect(
    model: Any = 'HuggingFaceTB/SmolLM2-360M',
    problems: Problems = None,
    *,
    tokenizer: Any = None,
    dry_run: bool = False,
    task: Task | str | None = None,
    data: str | Path | None = None,
    encoding: str | None = None,
    op: str = 'add',
    digits: int | str | Iterable[int] | None = None,
    operands: int | None = None,
    n: int | None = None,
    split_by: str = 'problem',
    seed: int = 0,
    size: str = 'quick',
    template: str | None = None,
    shots: int = 0,
    chat: bool = False,
    chat_options: str | Mapping[str, Any] | None = None,
    prefill: str | None = None,
    bos: bool = False,
    answer: str | None = None,
    max_tokens: int | None = None,
    stop: str | Sequence[str] | Callable[[str], bool] | None = None,
    parse: str | Callable[..., Any] | None = None,
    device: str = 'auto',
    dtype: str | torch.dtype = 'auto',
    revision: str | None = None,
    trust_remote_code: bool = False,
) -> Result:
    r"""Shows the first problem's tokens and named positions, and the model's self-checks.

    Args:
        model: A hub name, a folder, a `Model`, or a transformers model that is already loaded.
        problems: A list of the task's problems, or a file of them. By default one is drawn.
        tokenizer: The tokenizer of a transformers model that is already loaded.
        dry_run: Whether to fetch no weights, which leaves out the checks.
        task: arithmetic, larger, sums, compare, compare_decimals, greater-than, mib, next_numeral, next_word,
            next_month, sum_in_words, or your own as FILE.py:NAME. Default: arithmetic.
        data: A file of arithmetic problems: CSV, JSON, Parquet or text.
        encoding: The encoding of the --data file, such as cp1251. Default: Unicode, or Windows-1252.
        op: The operation: add, sub, mul. It is required where a template or a file names none.
        digits: Digits in each operand, as 5 or 2-10. Default: 5, but 4 for patch, 2 for encoding, 3 for transfer
            and the task sums, and 2-10 with --size full. Limit: 100.
        operands: How many numbers each problem adds, from 3 up. It selects the task sums. Limit: 5.
        n: The number of problems, split 80/10/10 into train, validation and test. Default: 700, of which 200 are
            for testing; patch scores 32, and repair 1,000. Limit: 1,000,000.
        split_by: What is hashed to assign a split: problem, or one input such as a, to hold out its values.
        seed: The random seed for the problems, the controls and the fits. Limit: 18,446,744,073,709,551,615.
        size: quick, or full for the sample sizes of Zhu et al.
        template: The prompt: question, numprobe, bare, spaced, or a text with {a} and {b}, in which \n is a line
            break and \\n is not. Default: question, or the task's own.
        shots: The number of few-shot examples before each problem. Limit: 1,000.
        chat: Wrap each problem in the chat template.
        chat_options: Options for the chat template, as enable_thinking=false.
        prefill: Text that begins each reply. It may use the template's fields, as in '{a} {op} {b} = '.
        bos: Start each prompt with the start token, if the tokenizer does not add it.
        answer: Read the first answer, the final one of a whole reply, or only the first word. Default: first; with
            --chat, final.
        max_tokens: The most tokens to generate for an answer. Default: 30, or more for longer answers; with
            --answer final, 512, or 4,096 for a model that thinks. Limit: 131,072.
        stop: A stop sequence for generation, in place of the one that --answer implies.
        parse: Your own function that reads the answer from a reply, as FILE.py:NAME.
        device: The device to run on, such as cpu, cuda or cuda:1.
        dtype: float32, bfloat16 or float16. Default: float32, or bfloat16 on a GPU that has it.
        revision: The branch, tag or commit of the model to load.
        trust_remote_code: Run code that comes with the model.

    Returns:
        A `Result` that prints the tokens and the checks, and has them in `summary`.

    Example:
        print(numlever.inspect("gpt2", template="bare"))
    """

def read(
    model: Any,
    probe: Probe | str | Path,
    problems: Problems = None,
    *,
    texts: Problems = None,
    tokenizer: Any = None,
    template: str | None = None,
    shots: int = 0,
    chat: bool = False,
    chat_options: str | Mapping[str, Any] | None = None,
    prefill: str | None = None,
    bos: bool = False,
    answer: str | None = None,
    max_tokens: int | None = None,
    stop: str | Sequence[str] | Callable[[str], bool] | None = None,
    parse: str | Callable[..., Any] | None = None,
    device: str = 'auto',
    dtype: str | torch.dtype = 'auto',
    revision: str | None = None,
    trust_remote_code: bool = False,
) -> pd.DataFrame:
    r"""Applies a saved probe to every number in some texts, or to new problems.

    Texts are fed as they stand, and read at each number's last token. Unless a `template` is given, problems of the
    probe's task are put in the probe's template, and those of another task in that task's.

    Args:
        model: A hub name, a folder, a `Model`, or a transformers model that is already loaded.
        probe: A `Probe`, or its file.
        problems: A text, a list of texts or traces, a list of one task's problems, or a file of either.
        texts: Another name for `problems`.
        tokenizer: The tokenizer of a transformers model that is already loaded.
        template: The prompt: question, numprobe, bare, spaced, or a text with {a} and {b}, in which \n is a line
            break and \\n is not. Default: question, or the task's own.
        shots: The number of few-shot examples before each problem. Limit: 1,000.
        chat: Wrap each problem in the chat template.
        chat_options: Options for the chat template, as enable_thinking=false.
        prefill: Text that begins each reply. It may use the template's fields, as in '{a} {op} {b} = '.
        bos: Start each prompt with the start token, if the tokenizer does not add it.
        answer: Read the first answer, the final one of a whole reply, or only the first word. Default: first; with
            --chat, final.
        max_tokens: The most tokens to generate for an answer. Default: 30, or more for longer answers; with
            --answer final, 512, or 4,096 for a model that thinks. Limit: 131,072.
        stop: A stop sequence for generation, in place of the one that --answer implies.
        parse: Your own function that reads the answer from a reply, as FILE.py:NAME.
        device: The device to run on, such as cpu, cuda or cuda:1.
        dtype: float32, bfloat16 or float16. Default: float32, or bfloat16 on a GPU that has it.
        revision: The branch, tag or commit of the model to load.
        trust_remote_code: Run code that comes with the model.

    Returns:
        A data frame with the probe's reading in the column `read`. It has a row for each problem or, for texts, for
        each number, with its `value`. A number's sign and decimal point are taken from the text, and not read.

    Example:
        table = numlever.read(model, "runs/t/probes/number.digits.safetensors", ["It opened in 1932."])
        table = numlever.read(model, "runs/a/probes/a.magnitude.safetensors", [numlever.Problem(314, 159)])
    """

def report(
    *runs: str | Path | Result | Iterable[str | Path | Result],
    out: str | Path | None = None,
    figures: str | Path | None = None,
) -> Path:
    r"""Draws a finished run's report again, or one that compares several runs. It needs no model.

    Args:
        runs: Each run's folder or `Result`. Several may come in a list.
        out: The HTML file, or a folder for it. By default it is in the run's folder, or beside several runs.
        figures: A folder for every panel as SVG and PDF at a column's width, and for tables as CSV and LaTeX.

    Returns:
        The path of the report.

    Example:
        numlever.report("runs/first", "runs/second", figures="figures")
    """

def tour(
    model: Any = None,
    problems: Problems = None,
    *,
    config: str | Path | None = None,
    tokenizer: Any = None,
    out: str | Path | None = None,
    seeds: str | int | Iterable[int] | None = None,
    dry_run: bool = False,
    progress: bool = True,
    on_finding: Callable[[str], None] | None = None,
    on_step: Callable[[str], None] | None = None,
    task: Task | str | None = None,
    data: str | Path | None = None,
    encoding: str | None = None,
    op: str = 'add',
    digits: int | str | Iterable[int] | None = None,
    operands: int | None = None,
    n: int | None = None,
    split_by: str = 'problem',
    seed: int = 0,
    size: str = 'quick',
    template: str | Iterable[str] | None = None,
    shots: int = 0,
    chat: bool = False,
    chat_options: str | Mapping[str, Any] | None = None,
    prefill: str | None = None,
    bos: bool = False,
    answer: str | None = None,
    max_tokens: int | None = None,
    stop: str | Sequence[str] | Callable[[str], bool] | None = None,
    parse: str | Callable[..., Any] | None = None,
    device: str = 'auto',
    dtype: str | torch.dtype = 'auto',
    revision: str | None = None,
    trust_remote_code: bool = False,
    ray: str | None = None,
    workers: int | None = None,
) -> Result:
    r"""Start here: from wrong sums to the heads that calculate in text.

    It shows the model's errors, what probes read, the carry as a lever (an intervention that changes the answer as
    the variable would), the heads that add, and what ablating those heads does to worked solutions.

    Args:
        model: A hub name, a folder, a `Model`, or a transformers model that is already loaded.
        problems: A list of the task's problems, or a file of them. By default they are drawn.
        config: A study file in TOML. Arguments take precedence over its keys.
        tokenizer: The tokenizer of a transformers model that is already loaded.
        out: The run folder. By default it is a new one under runs/.
        seeds: Seeds with which to repeat the run, as "0-4", for each figure's mean and spread.
        dry_run: Whether to return an estimate of the work and its cost, and do none of it.
        progress: Whether to show progress bars.
        on_finding: A function that is called with each finding, as a sentence, as soon as it is known.
        on_step: A function that is called with each step's table, as text, as soon as it is known.
        task: arithmetic, larger, sums, compare, compare_decimals, greater-than, mib, next_numeral, next_word,
            next_month, sum_in_words, or your own as FILE.py:NAME. Default: arithmetic.
        data: A file of arithmetic problems: CSV, JSON, Parquet or text.
        encoding: The encoding of the --data file, such as cp1251. Default: Unicode, or Windows-1252.
        op: The operation: add, sub, mul. It is required where a template or a file names none.
        digits: Digits in each operand, as 5 or 2-10. Default: 5, but 4 for patch, 2 for encoding, 3 for transfer
            and the task sums, and 2-10 with --size full. Limit: 100.
        operands: How many numbers each problem adds, from 3 up. It selects the task sums. Limit: 5.
        n: The number of problems, split 80/10/10 into train, validation and test. Default: 700, of which 200 are
            for testing; patch scores 32, and repair 1,000. Limit: 1,000,000.
        split_by: What is hashed to assign a split: problem, or one input such as a, to hold out its values.
        seed: The random seed for the problems, the controls and the fits. Limit: 18,446,744,073,709,551,615.
        size: quick, or full for the sample sizes of Zhu et al.
        template: The prompt: question, numprobe, bare, spaced, or a text with {a} and {b}, in which \n is a line
            break and \\n is not. Default: question, or the task's own.
        shots: The number of few-shot examples before each problem. Limit: 1,000.
        chat: Wrap each problem in the chat template.
        chat_options: Options for the chat template, as enable_thinking=false.
        prefill: Text that begins each reply. It may use the template's fields, as in '{a} {op} {b} = '.
        bos: Start each prompt with the start token, if the tokenizer does not add it.
        answer: Read the first answer, the final one of a whole reply, or only the first word. Default: first; with
            --chat, final.
        max_tokens: The most tokens to generate for an answer. Default: 30, or more for longer answers; with
            --answer final, 512, or 4,096 for a model that thinks. Limit: 131,072.
        stop: A stop sequence for generation, in place of the one that --answer implies.
        parse: Your own function that reads the answer from a reply, as FILE.py:NAME.
        device: The device to run on, such as cpu, cuda or cuda:1.
        dtype: float32, bfloat16 or float16. Default: float32, or bfloat16 on a GPU that has it.
        revision: The branch, tag or commit of the model to load.
        trust_remote_code: Run code that comes with the model.
        ray: Spread the work over Ray: a cluster's address, or local.
        workers: The number of Ray actors, each with a copy of the model. Default: one per GPU or node. Limit:
            1,024.

    Returns:
        A `Result`, with the figures in `summary`, the data frames in `tables` and the report's path in `report`.

    Example:
        result = numlever.tour("HuggingFaceTB/SmolLM2-360M", out="runs/tour")
        print(result)
    """

def study(
    model: Any = None,
    problems: Problems = None,
    *,
    config: str | Path | None = None,
    tokenizer: Any = None,
    out: str | Path | None = None,
    seeds: str | int | Iterable[int] | None = None,
    dry_run: bool = False,
    progress: bool = True,
    on_finding: Callable[[str], None] | None = None,
    on_step: Callable[[str], None] | None = None,
    task: Task | str | None = None,
    data: str | Path | None = None,
    encoding: str | None = None,
    op: str = 'add',
    digits: int | str | Iterable[int] | None = None,
    operands: int | None = None,
    n: int | None = None,
    split_by: str = 'problem',
    seed: int = 0,
    size: str = 'quick',
    template: str | Iterable[str] | None = None,
    shots: int = 0,
    chat: bool = False,
    chat_options: str | Mapping[str, Any] | None = None,
    prefill: str | None = None,
    bos: bool = False,
    answer: str | None = None,
    max_tokens: int | None = None,
    stop: str | Sequence[str] | Callable[[str], bool] | None = None,
    parse: str | Callable[..., Any] | None = None,
    device: str = 'auto',
    dtype: str | torch.dtype = 'auto',
    revision: str | None = None,
    trust_remote_code: bool = False,
    ray: str | None = None,
    workers: int | None = None,
    layers: int | str | Iterable[int] | None = None,
    test_rows: int | None = None,
    search_rows: int | None = None,
    controls: int | None = None,
    penalty: float | None = None,
    target: str | Iterable[str] | None = None,
    analysis: str | Iterable[str] | None = None,
    donor: Any = None,
    subspace_sites: int | None = None,
    subspace_steps: int | None = None,
    subspace_rank: int | None = None,
    direction: Any = None,
    strength: float | str | Iterable[float] | None = None,
    relative: float | str | Iterable[float] | None = None,
    window: int | str | Iterable[int] | None = None,
    method: str | Iterable[str] | None = None,
    fit_steps: int | None = None,
    fit_digits: int = 6,
    random_heads: bool = False,
    random_mlps: bool = False,
    lengths: int | str | Iterable[int] | None = None,
    rank: int | None = None,
    hardness: float | None = None,
    wordings: str = 'same',
    start_from: str | Path | None = None,
    experiments: str | Iterable[str] | None = None,
) -> Result:
    r"""The experiments below, as one report.

    With `size="full"` it has the sizes of Zhu et al. and of Zhang's post.

    Args:
        model: A hub name, a folder, a `Model`, or a transformers model that is already loaded.
        problems: A list of the task's problems, or a file of them. By default they are drawn.
        config: A study file in TOML. Arguments take precedence over its keys.
        tokenizer: The tokenizer of a transformers model that is already loaded.
        out: The run folder. By default it is a new one under runs/.
        seeds: Seeds with which to repeat the run, as "0-4", for each figure's mean and spread.
        dry_run: Whether to return an estimate of the work and its cost, and do none of it.
        progress: Whether to show progress bars.
        on_finding: A function that is called with each finding, as a sentence, as soon as it is known.
        on_step: A function that is called with each step's table, as text, as soon as it is known.
        task: arithmetic, larger, sums, compare, compare_decimals, greater-than, mib, next_numeral, next_word,
            next_month, sum_in_words, or your own as FILE.py:NAME. Default: arithmetic.
        data: A file of arithmetic problems: CSV, JSON, Parquet or text.
        encoding: The encoding of the --data file, such as cp1251. Default: Unicode, or Windows-1252.
        op: The operation: add, sub, mul. It is required where a template or a file names none.
        digits: Digits in each operand, as 5 or 2-10. Default: 5, but 4 for patch, 2 for encoding, 3 for transfer
            and the task sums, and 2-10 with --size full. Limit: 100.
        operands: How many numbers each problem adds, from 3 up. It selects the task sums. Limit: 5.
        n: The number of problems, split 80/10/10 into train, validation and test. Default: 700, of which 200 are
            for testing; patch scores 32, and repair 1,000. Limit: 1,000,000.
        split_by: What is hashed to assign a split: problem, or one input such as a, to hold out its values.
        seed: The random seed for the problems, the controls and the fits. Limit: 18,446,744,073,709,551,615.
        size: quick, or full for the sample sizes of Zhu et al.
        template: The prompt: question, numprobe, bare, spaced, or a text with {a} and {b}, in which \n is a line
            break and \\n is not. Default: question, or the task's own.
        shots: The number of few-shot examples before each problem. Limit: 1,000.
        chat: Wrap each problem in the chat template.
        chat_options: Options for the chat template, as enable_thinking=false.
        prefill: Text that begins each reply. It may use the template's fields, as in '{a} {op} {b} = '.
        bos: Start each prompt with the start token, if the tokenizer does not add it.
        answer: Read the first answer, the final one of a whole reply, or only the first word. Default: first; with
            --chat, final.
        max_tokens: The most tokens to generate for an answer. Default: 30, or more for longer answers; with
            --answer final, 512, or 4,096 for a model that thinks. Limit: 131,072.
        stop: A stop sequence for generation, in place of the one that --answer implies.
        parse: Your own function that reads the answer from a reply, as FILE.py:NAME.
        device: The device to run on, such as cpu, cuda or cuda:1.
        dtype: float32, bfloat16 or float16. Default: float32, or bfloat16 on a GPU that has it.
        revision: The branch, tag or commit of the model to load.
        trust_remote_code: Run code that comes with the model.
        ray: Spread the work over Ray: a cluster's address, or local.
        workers: The number of Ray actors, each with a copy of the model. Default: one per GPU or node. Limit:
            1,024.
        layers: Layers to use, as 4 or 0-7,20. Default: all, though a quick sweep tries only some. Limit: 9,999.
        test_rows: The most test problems on which an intervention is scored. Limit: 1,000,000.
        search_rows: The most validation problems that a search uses. Default: set by --size. Limit: 1,000,000.
        controls: The number of random control directions, each tuned by the same search as the real one. A verdict
            needs 19. Default: 1, or 19 with --size full. Limit: 1,000.
        penalty: The ridge penalty. Default: 0.1; small runs choose it on validation.
        target: What to read: an input such as a, a variable, output, correct or error. Default: all but error.
        analysis: More to measure, from exact,positions,mlp,partial,transfer; or all, or none. Default: exact.
        donor: A variable or an input in which donors differ. Default: the task's own donor.
        subspace_sites: Sites at which a subspace is learnt; 0 for no interchange. Default: 2; quick study: 1; full:
            4. Limit: 1,000.
        subspace_steps: Steps of learning a subspace, of 32 pairs each. Default: 120; quick study: 20; full: 500.
            Limit: 100,000.
        subspace_rank: A learnt subspace's rank. Default: 16, or what the class means span if that is more. Limit:
            65,536, and the model's width.
        direction: From magnitude,null,meandiff,pca,oracle,random; or a saved probe, lever or .npy vector. Default:
            meandiff,oracle,random; full study: all.
        strength: Absolute strengths to try, as 2,10; or none.
        relative: Strengths as shares of the layer's mean norm, as 0.1,0.3; or none.
        window: Layers in a window of magnitude steering. Default: 6; full: 6,5. Limit: 9,999.
        method: From vector,constant,lowrank,pointer_blind,pointer,calculator. Default: all; quick study: vector.
        fit_steps: Steps of gradient descent. Default: by method. Limit: 1,000,000.
        fit_digits: The longest operands that either pointer is fitted on. Limit: 100.
        random_heads: Fit the guided pointer on as many random heads too, as a control.
        random_mlps: Refit the guided pointer with the MLPs above it re-initialised.
        lengths: Other lengths to score, or none. Default: the two neighbours; with either pointer, 2,10,20,30 too.
            Limit: 100.
        rank: The rank of lowrank. Default: what 0.2% of the model's size allows. Limit: 65,536, and the model's
            width.
        hardness: The share of a fresh problem's columns put at the brink of a carry: from the start for either
            pointer, and otherwise after 300 steps. Default: by method.
        wordings: Fit on the same template that is tested, or on many others and never on it.
        start_from: A saved vector, constant or lowrank repair, to go on fitting.
        experiments: From eval,probe,patch,steer,map,circuit,encoding,repair. Default: all.

    Returns:
        A `Result`, with the figures in `summary`, the data frames in `tables` and the report's path in `report`.

    Example:
        result = numlever.study("HuggingFaceTB/SmolLM2-360M", digits=4)
        print(result)
    """

def eval(
    model: Any = None,
    problems: Problems = None,
    *,
    config: str | Path | None = None,
    tokenizer: Any = None,
    out: str | Path | None = None,
    seeds: str | int | Iterable[int] | None = None,
    dry_run: bool = False,
    progress: bool = True,
    on_finding: Callable[[str], None] | None = None,
    on_step: Callable[[str], None] | None = None,
    task: Task | str | None = None,
    data: str | Path | None = None,
    encoding: str | None = None,
    op: str = 'add',
    digits: int | str | Iterable[int] | None = None,
    operands: int | None = None,
    n: int | None = None,
    split_by: str = 'problem',
    seed: int = 0,
    size: str = 'quick',
    template: str | Iterable[str] | None = None,
    shots: int = 0,
    chat: bool = False,
    chat_options: str | Mapping[str, Any] | None = None,
    prefill: str | None = None,
    bos: bool = False,
    answer: str | None = None,
    max_tokens: int | None = None,
    stop: str | Sequence[str] | Callable[[str], bool] | None = None,
    parse: str | Callable[..., Any] | None = None,
    device: str = 'auto',
    dtype: str | torch.dtype = 'auto',
    revision: str | None = None,
    trust_remote_code: bool = False,
    ray: str | None = None,
    workers: int | None = None,
    edits: Mapping[str, Any] | None = None,
) -> Result:
    r"""How well does the model calculate, and where do its digits go wrong?

    Args:
        model: A hub name, a folder, a `Model`, or a transformers model that is already loaded.
        problems: A list of the task's problems, or a file of them. By default they are drawn.
        config: A study file in TOML. Arguments take precedence over its keys.
        tokenizer: The tokenizer of a transformers model that is already loaded.
        out: The run folder. By default it is a new one under runs/.
        seeds: Seeds with which to repeat the run, as "0-4", for each figure's mean and spread.
        dry_run: Whether to return an estimate of the work and its cost, and do none of it.
        progress: Whether to show progress bars.
        on_finding: A function that is called with each finding, as a sentence, as soon as it is known.
        on_step: A function that is called with each step's table, as text, as soon as it is known.
        task: arithmetic, larger, sums, compare, compare_decimals, greater-than, mib, next_numeral, next_word,
            next_month, sum_in_words, or your own as FILE.py:NAME. Default: arithmetic.
        data: A file of arithmetic problems: CSV, JSON, Parquet or text.
        encoding: The encoding of the --data file, such as cp1251. Default: Unicode, or Windows-1252.
        op: The operation: add, sub, mul. It is required where a template or a file names none.
        digits: Digits in each operand, as 5 or 2-10. Default: 5, but 4 for patch, 2 for encoding, 3 for transfer
            and the task sums, and 2-10 with --size full. Limit: 100.
        operands: How many numbers each problem adds, from 3 up. It selects the task sums. Limit: 5.
        n: The number of problems, split 80/10/10 into train, validation and test. Default: 700, of which 200 are
            for testing; patch scores 32, and repair 1,000. Limit: 1,000,000.
        split_by: What is hashed to assign a split: problem, or one input such as a, to hold out its values.
        seed: The random seed for the problems, the controls and the fits. Limit: 18,446,744,073,709,551,615.
        size: quick, or full for the sample sizes of Zhu et al.
        template: The prompt: question, numprobe, bare, spaced, or a text with {a} and {b}, in which \n is a line
            break and \\n is not. Default: question, or the task's own.
        shots: The number of few-shot examples before each problem. Limit: 1,000.
        chat: Wrap each problem in the chat template.
        chat_options: Options for the chat template, as enable_thinking=false.
        prefill: Text that begins each reply. It may use the template's fields, as in '{a} {op} {b} = '.
        bos: Start each prompt with the start token, if the tokenizer does not add it.
        answer: Read the first answer, the final one of a whole reply, or only the first word. Default: first; with
            --chat, final.
        max_tokens: The most tokens to generate for an answer. Default: 30, or more for longer answers; with
            --answer final, 512, or 4,096 for a model that thinks. Limit: 131,072.
        stop: A stop sequence for generation, in place of the one that --answer implies.
        parse: Your own function that reads the answer from a reply, as FILE.py:NAME.
        device: The device to run on, such as cpu, cuda or cuda:1.
        dtype: float32, bfloat16 or float16. Default: float32, or bfloat16 on a GPU that has it.
        revision: The branch, tag or commit of the model to load.
        trust_remote_code: Run code that comes with the model.
        ray: Spread the work over Ray: a cluster's address, or local.
        workers: The number of Ray actors, each with a copy of the model. Default: one per GPU or node. Limit:
            1,024.
        edits: Your own arms (lists of edits) by name. Each gets eval.NAME.accuracy, fixed and kept, paired with the
            clean run. A circuit's ablation is also judged against random circuits.

    Returns:
        A `Result`, with the figures in `summary`, the data frames in `tables` and the report's path in `report`.

    Example:
        result = numlever.eval("HuggingFaceTB/SmolLM2-360M", digits="2-6", n=500)
        print(result)
    """

def probe(
    model: Any = None,
    problems: Problems = None,
    *,
    config: str | Path | None = None,
    tokenizer: Any = None,
    out: str | Path | None = None,
    seeds: str | int | Iterable[int] | None = None,
    dry_run: bool = False,
    progress: bool = True,
    on_finding: Callable[[str], None] | None = None,
    on_step: Callable[[str], None] | None = None,
    task: Task | str | None = None,
    data: str | Path | None = None,
    encoding: str | None = None,
    op: str = 'add',
    digits: int | str | Iterable[int] | None = None,
    operands: int | None = None,
    n: int | None = None,
    split_by: str = 'problem',
    seed: int = 0,
    size: str = 'quick',
    template: str | Iterable[str] | None = None,
    shots: int = 0,
    chat: bool = False,
    chat_options: str | Mapping[str, Any] | None = None,
    prefill: str | None = None,
    bos: bool = False,
    answer: str | None = None,
    max_tokens: int | None = None,
    stop: str | Sequence[str] | Callable[[str], bool] | None = None,
    parse: str | Callable[..., Any] | None = None,
    device: str = 'auto',
    dtype: str | torch.dtype = 'auto',
    revision: str | None = None,
    trust_remote_code: bool = False,
    ray: str | None = None,
    workers: int | None = None,
    layers: int | str | Iterable[int] | None = None,
    at: str | Iterable[str] | None = None,
    site: str | None = None,
    penalty: float | None = None,
    target: str | Iterable[str] | Callable[[Any], Any] | None = None,
    texts: str | Path | str | Iterable[str | Path] | None = None,
    analysis: str | Iterable[str] | None = None,
    kind: str | None = None,
    name: str | None = None,
) -> Result:
    r"""What can be read, at which layer and position?

    `target` may also be any function of a problem. `kind` and `name` then describe it; a "magnitude" is read in
    log2. With `texts`, one probe is fitted for every number in the sentences of those files.

    Args:
        model: A hub name, a folder, a `Model`, or a transformers model that is already loaded.
        problems: A list of the task's problems, or a file of them. By default they are drawn.
        config: A study file in TOML. Arguments take precedence over its keys.
        tokenizer: The tokenizer of a transformers model that is already loaded.
        out: The run folder. By default it is a new one under runs/.
        seeds: Seeds with which to repeat the run, as "0-4", for each figure's mean and spread.
        dry_run: Whether to return an estimate of the work and its cost, and do none of it.
        progress: Whether to show progress bars.
        on_finding: A function that is called with each finding, as a sentence, as soon as it is known.
        on_step: A function that is called with each step's table, as text, as soon as it is known.
        task: arithmetic, larger, sums, compare, compare_decimals, greater-than, mib, next_numeral, next_word,
            next_month, sum_in_words, or your own as FILE.py:NAME. Default: arithmetic.
        data: A file of arithmetic problems: CSV, JSON, Parquet or text.
        encoding: The encoding of the --data file, such as cp1251. Default: Unicode, or Windows-1252.
        op: The operation: add, sub, mul. It is required where a template or a file names none.
        digits: Digits in each operand, as 5 or 2-10. Default: 5, but 4 for patch, 2 for encoding, 3 for transfer
            and the task sums, and 2-10 with --size full. Limit: 100.
        operands: How many numbers each problem adds, from 3 up. It selects the task sums. Limit: 5.
        n: The number of problems, split 80/10/10 into train, validation and test. Default: 700, of which 200 are
            for testing; patch scores 32, and repair 1,000. Limit: 1,000,000.
        split_by: What is hashed to assign a split: problem, or one input such as a, to hold out its values.
        seed: The random seed for the problems, the controls and the fits. Limit: 18,446,744,073,709,551,615.
        size: quick, or full for the sample sizes of Zhu et al.
        template: The prompt: question, numprobe, bare, spaced, or a text with {a} and {b}, in which \n is a line
            break and \\n is not. Default: question, or the task's own.
        shots: The number of few-shot examples before each problem. Limit: 1,000.
        chat: Wrap each problem in the chat template.
        chat_options: Options for the chat template, as enable_thinking=false.
        prefill: Text that begins each reply. It may use the template's fields, as in '{a} {op} {b} = '.
        bos: Start each prompt with the start token, if the tokenizer does not add it.
        answer: Read the first answer, the final one of a whole reply, or only the first word. Default: first; with
            --chat, final.
        max_tokens: The most tokens to generate for an answer. Default: 30, or more for longer answers; with
            --answer final, 512, or 4,096 for a model that thinks. Limit: 131,072.
        stop: A stop sequence for generation, in place of the one that --answer implies.
        parse: Your own function that reads the answer from a reply, as FILE.py:NAME.
        device: The device to run on, such as cpu, cuda or cuda:1.
        dtype: float32, bfloat16 or float16. Default: float32, or bfloat16 on a GPU that has it.
        revision: The branch, tag or commit of the model to load.
        trust_remote_code: Run code that comes with the model.
        ray: Spread the work over Ray: a cluster's address, or local.
        workers: The number of Ray actors, each with a copy of the model. Default: one per GPU or node. Limit:
            1,024.
        layers: Layers to use, as 4 or 0-7,20. Default: all, though a quick sweep tries only some. Limit: 9,999.
        at: Token positions by name, as a.last,last; or all.
        site: The site (hook point) in each block: attention, mlp, head, neuron, pattern, query, key or value; or
            one such as 24.head[0,2]. Default: the residual stream after the block.
        penalty: The ridge penalty. Default: 0.1; small runs choose it on validation.
        target: What to read: an input such as a, a variable, output, correct or error. Default: all but error.
        texts: Files of sentences, in place of problems: one probe is fitted for every number in them.
        analysis: More to measure, from exact,positions,mlp,partial,transfer; or all, or none. Default: exact.
        kind: For a target that is a function of the problem: "number" (the default), "magnitude" or "class".
        name: For a target that is a function: the name of its figures.

    Returns:
        A `Result`, with the figures in `summary`, the data frames in `tables` and the report's path in `report`.

    Example:
        result = numlever.probe("HuggingFaceTB/SmolLM2-360M", target="a", n=4000, split_by="a")
        print(result)
    """

def patch(
    model: Any = None,
    problems: Problems = None,
    *,
    config: str | Path | None = None,
    tokenizer: Any = None,
    out: str | Path | None = None,
    seeds: str | int | Iterable[int] | None = None,
    dry_run: bool = False,
    progress: bool = True,
    on_finding: Callable[[str], None] | None = None,
    on_step: Callable[[str], None] | None = None,
    task: Task | str | None = None,
    data: str | Path | None = None,
    encoding: str | None = None,
    op: str = 'add',
    digits: int | str | Iterable[int] | None = None,
    operands: int | None = None,
    n: int | None = None,
    split_by: str = 'problem',
    seed: int = 0,
    size: str = 'quick',
    template: str | Iterable[str] | None = None,
    shots: int = 0,
    chat: bool = False,
    chat_options: str | Mapping[str, Any] | None = None,
    prefill: str | None = None,
    bos: bool = False,
    answer: str | None = None,
    max_tokens: int | None = None,
    stop: str | Sequence[str] | Callable[[str], bool] | None = None,
    parse: str | Callable[..., Any] | None = None,
    device: str = 'auto',
    dtype: str | torch.dtype = 'auto',
    revision: str | None = None,
    trust_remote_code: bool = False,
    ray: str | None = None,
    workers: int | None = None,
    layers: int | str | Iterable[int] | None = None,
    at: str | Iterable[str] | None = None,
    site: str | None = None,
    test_rows: int | None = None,
    donor: Any = None,
) -> Result:
    r"""Which activations does the answer depend on?

    Each activation in turn is taken from a donor, which is a counterfactual prompt. `donor` may also be a function
    that returns the changed inputs, or a list with one donor for each problem.

    Args:
        model: A hub name, a folder, a `Model`, or a transformers model that is already loaded.
        problems: A list of the task's problems, or a file of them. By default they are drawn.
        config: A study file in TOML. Arguments take precedence over its keys.
        tokenizer: The tokenizer of a transformers model that is already loaded.
        out: The run folder. By default it is a new one under runs/.
        seeds: Seeds with which to repeat the run, as "0-4", for each figure's mean and spread.
        dry_run: Whether to return an estimate of the work and its cost, and do none of it.
        progress: Whether to show progress bars.
        on_finding: A function that is called with each finding, as a sentence, as soon as it is known.
        on_step: A function that is called with each step's table, as text, as soon as it is known.
        task: arithmetic, larger, sums, compare, compare_decimals, greater-than, mib, next_numeral, next_word,
            next_month, sum_in_words, or your own as FILE.py:NAME. Default: arithmetic.
        data: A file of arithmetic problems: CSV, JSON, Parquet or text.
        encoding: The encoding of the --data file, such as cp1251. Default: Unicode, or Windows-1252.
        op: The operation: add, sub, mul. It is required where a template or a file names none.
        digits: Digits in each operand, as 5 or 2-10. Default: 5, but 4 for patch, 2 for encoding, 3 for transfer
            and the task sums, and 2-10 with --size full. Limit: 100.
        operands: How many numbers each problem adds, from 3 up. It selects the task sums. Limit: 5.
        n: The number of problems, split 80/10/10 into train, validation and test. Default: 700, of which 200 are
            for testing; patch scores 32, and repair 1,000. Limit: 1,000,000.
        split_by: What is hashed to assign a split: problem, or one input such as a, to hold out its values.
        seed: The random seed for the problems, the controls and the fits. Limit: 18,446,744,073,709,551,615.
        size: quick, or full for the sample sizes of Zhu et al.
        template: The prompt: question, numprobe, bare, spaced, or a text with {a} and {b}, in which \n is a line
            break and \\n is not. Default: question, or the task's own.
        shots: The number of few-shot examples before each problem. Limit: 1,000.
        chat: Wrap each problem in the chat template.
        chat_options: Options for the chat template, as enable_thinking=false.
        prefill: Text that begins each reply. It may use the template's fields, as in '{a} {op} {b} = '.
        bos: Start each prompt with the start token, if the tokenizer does not add it.
        answer: Read the first answer, the final one of a whole reply, or only the first word. Default: first; with
            --chat, final.
        max_tokens: The most tokens to generate for an answer. Default: 30, or more for longer answers; with
            --answer final, 512, or 4,096 for a model that thinks. Limit: 131,072.
        stop: A stop sequence for generation, in place of the one that --answer implies.
        parse: Your own function that reads the answer from a reply, as FILE.py:NAME.
        device: The device to run on, such as cpu, cuda or cuda:1.
        dtype: float32, bfloat16 or float16. Default: float32, or bfloat16 on a GPU that has it.
        revision: The branch, tag or commit of the model to load.
        trust_remote_code: Run code that comes with the model.
        ray: Spread the work over Ray: a cluster's address, or local.
        workers: The number of Ray actors, each with a copy of the model. Default: one per GPU or node. Limit:
            1,024.
        layers: Layers to use, as 4 or 0-7,20. Default: all, though a quick sweep tries only some. Limit: 9,999.
        at: Token positions by name, as a.last,last; or all.
        site: The site (hook point) in each block: attention, mlp, head, neuron, pattern, query, key or value; or
            one such as 24.head[0,2]. Default: the residual stream after the block.
        test_rows: The most test problems on which an intervention is scored. Limit: 1,000,000.
        donor: A variable or an input in which donors differ. Default: the task's own donor.

    Returns:
        A `Result`, with the figures in `summary`, the data frames in `tables` and the report's path in `report`.

    Example:
        result = numlever.patch("HuggingFaceTB/SmolLM2-360M", layers="0,8,16,24,31")
        print(result)
    """

def steer(
    model: Any = None,
    problems: Problems = None,
    *,
    config: str | Path | None = None,
    tokenizer: Any = None,
    out: str | Path | None = None,
    seeds: str | int | Iterable[int] | None = None,
    dry_run: bool = False,
    progress: bool = True,
    on_finding: Callable[[str], None] | None = None,
    on_step: Callable[[str], None] | None = None,
    task: Task | str | None = None,
    data: str | Path | None = None,
    encoding: str | None = None,
    op: str = 'add',
    digits: int | str | Iterable[int] | None = None,
    operands: int | None = None,
    n: int | None = None,
    split_by: str = 'problem',
    seed: int = 0,
    size: str = 'quick',
    template: str | Iterable[str] | None = None,
    shots: int = 0,
    chat: bool = False,
    chat_options: str | Mapping[str, Any] | None = None,
    prefill: str | None = None,
    bos: bool = False,
    answer: str | None = None,
    max_tokens: int | None = None,
    stop: str | Sequence[str] | Callable[[str], bool] | None = None,
    parse: str | Callable[..., Any] | None = None,
    device: str = 'auto',
    dtype: str | torch.dtype = 'auto',
    revision: str | None = None,
    trust_remote_code: bool = False,
    ray: str | None = None,
    workers: int | None = None,
    layers: int | str | Iterable[int] | None = None,
    test_rows: int | None = None,
    search_rows: int | None = None,
    controls: int | None = None,
    penalty: float | None = None,
    direction: Any = None,
    strength: float | str | Iterable[float] | None = None,
    relative: float | str | Iterable[float] | None = None,
    window: int | str | Iterable[int] | None = None,
) -> Result:
    r"""What does adding a direction do?

    A `direction` is a name, a vector, a dict of vectors by layer, a `Probe`, a `Lever`, or the file of one.

    Args:
        model: A hub name, a folder, a `Model`, or a transformers model that is already loaded.
        problems: A list of the task's problems, or a file of them. By default they are drawn.
        config: A study file in TOML. Arguments take precedence over its keys.
        tokenizer: The tokenizer of a transformers model that is already loaded.
        out: The run folder. By default it is a new one under runs/.
        seeds: Seeds with which to repeat the run, as "0-4", for each figure's mean and spread.
        dry_run: Whether to return an estimate of the work and its cost, and do none of it.
        progress: Whether to show progress bars.
        on_finding: A function that is called with each finding, as a sentence, as soon as it is known.
        on_step: A function that is called with each step's table, as text, as soon as it is known.
        task: arithmetic, larger, sums, compare, compare_decimals, greater-than, mib, next_numeral, next_word,
            next_month, sum_in_words, or your own as FILE.py:NAME. Default: arithmetic.
        data: A file of arithmetic problems: CSV, JSON, Parquet or text.
        encoding: The encoding of the --data file, such as cp1251. Default: Unicode, or Windows-1252.
        op: The operation: add, sub, mul. It is required where a template or a file names none.
        digits: Digits in each operand, as 5 or 2-10. Default: 5, but 4 for patch, 2 for encoding, 3 for transfer
            and the task sums, and 2-10 with --size full. Limit: 100.
        operands: How many numbers each problem adds, from 3 up. It selects the task sums. Limit: 5.
        n: The number of problems, split 80/10/10 into train, validation and test. Default: 700, of which 200 are
            for testing; patch scores 32, and repair 1,000. Limit: 1,000,000.
        split_by: What is hashed to assign a split: problem, or one input such as a, to hold out its values.
        seed: The random seed for the problems, the controls and the fits. Limit: 18,446,744,073,709,551,615.
        size: quick, or full for the sample sizes of Zhu et al.
        template: The prompt: question, numprobe, bare, spaced, or a text with {a} and {b}, in which \n is a line
            break and \\n is not. Default: question, or the task's own.
        shots: The number of few-shot examples before each problem. Limit: 1,000.
        chat: Wrap each problem in the chat template.
        chat_options: Options for the chat template, as enable_thinking=false.
        prefill: Text that begins each reply. It may use the template's fields, as in '{a} {op} {b} = '.
        bos: Start each prompt with the start token, if the tokenizer does not add it.
        answer: Read the first answer, the final one of a whole reply, or only the first word. Default: first; with
            --chat, final.
        max_tokens: The most tokens to generate for an answer. Default: 30, or more for longer answers; with
            --answer final, 512, or 4,096 for a model that thinks. Limit: 131,072.
        stop: A stop sequence for generation, in place of the one that --answer implies.
        parse: Your own function that reads the answer from a reply, as FILE.py:NAME.
        device: The device to run on, such as cpu, cuda or cuda:1.
        dtype: float32, bfloat16 or float16. Default: float32, or bfloat16 on a GPU that has it.
        revision: The branch, tag or commit of the model to load.
        trust_remote_code: Run code that comes with the model.
        ray: Spread the work over Ray: a cluster's address, or local.
        workers: The number of Ray actors, each with a copy of the model. Default: one per GPU or node. Limit:
            1,024.
        layers: Layers to use, as 4 or 0-7,20. Default: all, though a quick sweep tries only some. Limit: 9,999.
        test_rows: The most test problems on which an intervention is scored. Limit: 1,000,000.
        search_rows: The most validation problems that a search uses. Default: set by --size. Limit: 1,000,000.
        controls: The number of random control directions, each tuned by the same search as the real one. A verdict
            needs 19. Default: 1, or 19 with --size full. Limit: 1,000.
        penalty: The ridge penalty. Default: 0.1; small runs choose it on validation.
        direction: From magnitude,null,meandiff,pca,oracle,random; or a saved probe, lever or .npy vector. Default:
            meandiff,oracle,random; full study: all.
        strength: Absolute strengths to try, as 2,10; or none.
        relative: Strengths as shares of the layer's mean norm, as 0.1,0.3; or none.
        window: Layers in a window of magnitude steering. Default: 6; full: 6,5. Limit: 9,999.

    Returns:
        A `Result`, with the figures in `summary`, the data frames in `tables` and the report's path in `report`.

    Example:
        result = numlever.steer("HuggingFaceTB/SmolLM2-360M", direction="magnitude,null,random", digits=4)
        print(result)
    """

def map(
    model: Any = None,
    problems: Problems = None,
    *,
    config: str | Path | None = None,
    tokenizer: Any = None,
    out: str | Path | None = None,
    seeds: str | int | Iterable[int] | None = None,
    dry_run: bool = False,
    progress: bool = True,
    on_finding: Callable[[str], None] | None = None,
    on_step: Callable[[str], None] | None = None,
    task: Task | str | None = None,
    data: str | Path | None = None,
    encoding: str | None = None,
    op: str = 'add',
    digits: int | str | Iterable[int] | None = None,
    operands: int | None = None,
    n: int | None = None,
    split_by: str = 'problem',
    seed: int = 0,
    size: str = 'quick',
    template: str | Iterable[str] | None = None,
    shots: int = 0,
    chat: bool = False,
    chat_options: str | Mapping[str, Any] | None = None,
    prefill: str | None = None,
    bos: bool = False,
    answer: str | None = None,
    max_tokens: int | None = None,
    stop: str | Sequence[str] | Callable[[str], bool] | None = None,
    parse: str | Callable[..., Any] | None = None,
    device: str = 'auto',
    dtype: str | torch.dtype = 'auto',
    revision: str | None = None,
    trust_remote_code: bool = False,
    ray: str | None = None,
    workers: int | None = None,
    layers: int | str | Iterable[int] | None = None,
    test_rows: int | None = None,
    search_rows: int | None = None,
    controls: int | None = None,
    penalty: float | None = None,
    subspace_sites: int | None = None,
    subspace_steps: int | None = None,
    subspace_rank: int | None = None,
    variable: str | Iterable[str] | None = None,
) -> Result:
    r"""Which readable features are levers, and at which layer?

    A lever is an intervention that changes the answer as the variable would. The map also says why answers go
    wrong.

    Args:
        model: A hub name, a folder, a `Model`, or a transformers model that is already loaded.
        problems: A list of the task's problems, or a file of them. By default they are drawn.
        config: A study file in TOML. Arguments take precedence over its keys.
        tokenizer: The tokenizer of a transformers model that is already loaded.
        out: The run folder. By default it is a new one under runs/.
        seeds: Seeds with which to repeat the run, as "0-4", for each figure's mean and spread.
        dry_run: Whether to return an estimate of the work and its cost, and do none of it.
        progress: Whether to show progress bars.
        on_finding: A function that is called with each finding, as a sentence, as soon as it is known.
        on_step: A function that is called with each step's table, as text, as soon as it is known.
        task: arithmetic, larger, sums, compare, compare_decimals, greater-than, mib, next_numeral, next_word,
            next_month, sum_in_words, or your own as FILE.py:NAME. Default: arithmetic.
        data: A file of arithmetic problems: CSV, JSON, Parquet or text.
        encoding: The encoding of the --data file, such as cp1251. Default: Unicode, or Windows-1252.
        op: The operation: add, sub, mul. It is required where a template or a file names none.
        digits: Digits in each operand, as 5 or 2-10. Default: 5, but 4 for patch, 2 for encoding, 3 for transfer
            and the task sums, and 2-10 with --size full. Limit: 100.
        operands: How many numbers each problem adds, from 3 up. It selects the task sums. Limit: 5.
        n: The number of problems, split 80/10/10 into train, validation and test. Default: 700, of which 200 are
            for testing; patch scores 32, and repair 1,000. Limit: 1,000,000.
        split_by: What is hashed to assign a split: problem, or one input such as a, to hold out its values.
        seed: The random seed for the problems, the controls and the fits. Limit: 18,446,744,073,709,551,615.
        size: quick, or full for the sample sizes of Zhu et al.
        template: The prompt: question, numprobe, bare, spaced, or a text with {a} and {b}, in which \n is a line
            break and \\n is not. Default: question, or the task's own.
        shots: The number of few-shot examples before each problem. Limit: 1,000.
        chat: Wrap each problem in the chat template.
        chat_options: Options for the chat template, as enable_thinking=false.
        prefill: Text that begins each reply. It may use the template's fields, as in '{a} {op} {b} = '.
        bos: Start each prompt with the start token, if the tokenizer does not add it.
        answer: Read the first answer, the final one of a whole reply, or only the first word. Default: first; with
            --chat, final.
        max_tokens: The most tokens to generate for an answer. Default: 30, or more for longer answers; with
            --answer final, 512, or 4,096 for a model that thinks. Limit: 131,072.
        stop: A stop sequence for generation, in place of the one that --answer implies.
        parse: Your own function that reads the answer from a reply, as FILE.py:NAME.
        device: The device to run on, such as cpu, cuda or cuda:1.
        dtype: float32, bfloat16 or float16. Default: float32, or bfloat16 on a GPU that has it.
        revision: The branch, tag or commit of the model to load.
        trust_remote_code: Run code that comes with the model.
        ray: Spread the work over Ray: a cluster's address, or local.
        workers: The number of Ray actors, each with a copy of the model. Default: one per GPU or node. Limit:
            1,024.
        layers: Layers to use, as 4 or 0-7,20. Default: all, though a quick sweep tries only some. Limit: 9,999.
        test_rows: The most test problems on which an intervention is scored. Limit: 1,000,000.
        search_rows: The most validation problems that a search uses. Default: set by --size. Limit: 1,000,000.
        controls: The number of random control directions, each tuned by the same search as the real one. A verdict
            needs 19. Default: 1, or 19 with --size full. Limit: 1,000.
        penalty: The ridge penalty. Default: 0.1; small runs choose it on validation.
        subspace_sites: Sites at which a subspace is learnt; 0 for no interchange. Default: 2; quick study: 1; full:
            4. Limit: 1,000.
        subspace_steps: Steps of learning a subspace, of 32 pairs each. Default: 120; quick study: 20; full: 500.
            Limit: 100,000.
        subspace_rank: A learnt subspace's rank. Default: 16, or what the class means span if that is more. Limit:
            65,536, and the model's width.
        variable: Variables of the task, magnitude or correct. Default: all, with the causes of error.

    Returns:
        A `Result`, with the figures in `summary`, the data frames in `tables` and the report's path in `report`.

    Example:
        result = numlever.map("HuggingFaceTB/SmolLM2-360M", n=4000)
        print(result)
    """

def circuit(
    model: Any = None,
    problems: Problems = None,
    *,
    config: str | Path | None = None,
    tokenizer: Any = None,
    out: str | Path | None = None,
    seeds: str | int | Iterable[int] | None = None,
    dry_run: bool = False,
    progress: bool = True,
    on_finding: Callable[[str], None] | None = None,
    on_step: Callable[[str], None] | None = None,
    task: Task | str | None = None,
    data: str | Path | None = None,
    encoding: str | None = None,
    op: str = 'add',
    digits: int | str | Iterable[int] | None = None,
    operands: int | None = None,
    n: int | None = None,
    split_by: str = 'problem',
    seed: int = 0,
    size: str = 'quick',
    template: str | Iterable[str] | None = None,
    shots: int = 0,
    chat: bool = False,
    chat_options: str | Mapping[str, Any] | None = None,
    prefill: str | None = None,
    bos: bool = False,
    answer: str | None = None,
    max_tokens: int | None = None,
    stop: str | Sequence[str] | Callable[[str], bool] | None = None,
    parse: str | Callable[..., Any] | None = None,
    device: str = 'auto',
    dtype: str | torch.dtype = 'auto',
    revision: str | None = None,
    trust_remote_code: bool = False,
    ray: str | None = None,
    workers: int | None = None,
    layers: int | str | Iterable[int] | None = None,
    test_rows: int | None = None,
    search_rows: int | None = None,
    variable: str | Iterable[str] | None = None,
    pairs: str | Path | None = None,
    at: str | None = None,
    exact: bool = False,
    attribution: str | None = None,
    gradients: int | None = None,
    edges: bool = False,
    signed: bool = False,
    into: str | Iterable[str] | None = None,
) -> Result:
    r"""Which heads, MLPs and neurons carry each variable?

    It also shows what the heads attend to, and tests by ablation whether the model needs them.

    Args:
        model: A hub name, a folder, a `Model`, or a transformers model that is already loaded.
        problems: A list of the task's problems, or a file of them. By default they are drawn.
        config: A study file in TOML. Arguments take precedence over its keys.
        tokenizer: The tokenizer of a transformers model that is already loaded.
        out: The run folder. By default it is a new one under runs/.
        seeds: Seeds with which to repeat the run, as "0-4", for each figure's mean and spread.
        dry_run: Whether to return an estimate of the work and its cost, and do none of it.
        progress: Whether to show progress bars.
        on_finding: A function that is called with each finding, as a sentence, as soon as it is known.
        on_step: A function that is called with each step's table, as text, as soon as it is known.
        task: arithmetic, larger, sums, compare, compare_decimals, greater-than, mib, next_numeral, next_word,
            next_month, sum_in_words, or your own as FILE.py:NAME. Default: arithmetic.
        data: A file of arithmetic problems: CSV, JSON, Parquet or text.
        encoding: The encoding of the --data file, such as cp1251. Default: Unicode, or Windows-1252.
        op: The operation: add, sub, mul. It is required where a template or a file names none.
        digits: Digits in each operand, as 5 or 2-10. Default: 5, but 4 for patch, 2 for encoding, 3 for transfer
            and the task sums, and 2-10 with --size full. Limit: 100.
        operands: How many numbers each problem adds, from 3 up. It selects the task sums. Limit: 5.
        n: The number of problems, split 80/10/10 into train, validation and test. Default: 700, of which 200 are
            for testing; patch scores 32, and repair 1,000. Limit: 1,000,000.
        split_by: What is hashed to assign a split: problem, or one input such as a, to hold out its values.
        seed: The random seed for the problems, the controls and the fits. Limit: 18,446,744,073,709,551,615.
        size: quick, or full for the sample sizes of Zhu et al.
        template: The prompt: question, numprobe, bare, spaced, or a text with {a} and {b}, in which \n is a line
            break and \\n is not. Default: question, or the task's own.
        shots: The number of few-shot examples before each problem. Limit: 1,000.
        chat: Wrap each problem in the chat template.
        chat_options: Options for the chat template, as enable_thinking=false.
        prefill: Text that begins each reply. It may use the template's fields, as in '{a} {op} {b} = '.
        bos: Start each prompt with the start token, if the tokenizer does not add it.
        answer: Read the first answer, the final one of a whole reply, or only the first word. Default: first; with
            --chat, final.
        max_tokens: The most tokens to generate for an answer. Default: 30, or more for longer answers; with
            --answer final, 512, or 4,096 for a model that thinks. Limit: 131,072.
        stop: A stop sequence for generation, in place of the one that --answer implies.
        parse: Your own function that reads the answer from a reply, as FILE.py:NAME.
        device: The device to run on, such as cpu, cuda or cuda:1.
        dtype: float32, bfloat16 or float16. Default: float32, or bfloat16 on a GPU that has it.
        revision: The branch, tag or commit of the model to load.
        trust_remote_code: Run code that comes with the model.
        ray: Spread the work over Ray: a cluster's address, or local.
        workers: The number of Ray actors, each with a copy of the model. Default: one per GPU or node. Limit:
            1,024.
        layers: Layers to use, as 4 or 0-7,20. Default: all, though a quick sweep tries only some. Limit: 9,999.
        test_rows: The most test problems on which an intervention is scored. Limit: 1,000,000.
        search_rows: Training pairs that rank the components. Default: set by --size. Limit: 1,000,000.
        variable: Variables of the task, or answer. Default: all.
        pairs: A file of your own pairs, with the columns clean, corrupted, answer and wrong_answer. With --task,
            its metric scores them.
        at: Where components are patched: a named position, or all, which needs a fixed layout. Default: at the
            variable.
        exact: Patch every head and 1,000 edges, not only those that rank first.
        attribution: The gradient in an attribution: plain, integrated or relp. Default: plain, but for edges
            integrated if that agrees better with path patching.
        gradients: Steps of integrated gradients, from the clean embeddings to the donor's. Default: 5. Limit: 256.
        edges: Also rank every edge, and find how many of them keep 90% of the gap.
        signed: Choose edges by signed attribution, so those that hinder come last.
        into: Ask only which senders feed these receivers, such as 24.query[2,9] or 9.mlp.

    Returns:
        A `Result`, with the figures in `summary`, the data frames in `tables` and the report's path in `report`.

    Example:
        result = numlever.circuit("HuggingFaceTB/SmolLM2-360M", variable="carry")
        print(result)
    """

def transfer(
    model: Any = None,
    problems: Problems = None,
    *,
    config: str | Path | None = None,
    tokenizer: Any = None,
    out: str | Path | None = None,
    seeds: str | int | Iterable[int] | None = None,
    dry_run: bool = False,
    progress: bool = True,
    on_finding: Callable[[str], None] | None = None,
    on_step: Callable[[str], None] | None = None,
    task: Task | str | None = None,
    data: str | Path | None = None,
    encoding: str | None = None,
    op: str = 'add',
    digits: int | str | Iterable[int] | None = None,
    operands: int | None = None,
    n: int | None = None,
    split_by: str = 'problem',
    seed: int = 0,
    size: str = 'quick',
    template: str | Iterable[str] | None = None,
    shots: int = 0,
    chat: bool = False,
    chat_options: str | Mapping[str, Any] | None = None,
    prefill: str | None = None,
    bos: bool = False,
    answer: str | None = None,
    max_tokens: int | None = None,
    stop: str | Sequence[str] | Callable[[str], bool] | None = None,
    parse: str | Callable[..., Any] | None = None,
    device: str = 'auto',
    dtype: str | torch.dtype = 'auto',
    revision: str | None = None,
    trust_remote_code: bool = False,
    ray: str | None = None,
    workers: int | None = None,
    tasks: str | Iterable[Task | str] | None = None,
    variable: str | Iterable[str] | None = None,
    at: str | None = None,
    heads: int | None = None,
    layers: int | str | Iterable[int] | None = None,
    search_rows: int | None = None,
    test_rows: int | None = None,
) -> Result:
    r"""Do these tasks share a circuit?

    It finds each task's attention heads on its training problems, mean-ablates them on the test problems of every
    task, beside random heads of the same layers, and names the heads that the tasks share.

    Args:
        model: A hub name, a folder, a `Model`, or a transformers model that is already loaded.
        problems: A list of the task's problems, or a file of them. By default they are drawn.
        config: A study file in TOML. Arguments take precedence over its keys.
        tokenizer: The tokenizer of a transformers model that is already loaded.
        out: The run folder. By default it is a new one under runs/.
        seeds: Seeds with which to repeat the run, as "0-4", for each figure's mean and spread.
        dry_run: Whether to return an estimate of the work and its cost, and do none of it.
        progress: Whether to show progress bars.
        on_finding: A function that is called with each finding, as a sentence, as soon as it is known.
        on_step: A function that is called with each step's table, as text, as soon as it is known.
        task: arithmetic, larger, sums, compare, compare_decimals, greater-than, mib, next_numeral, next_word,
            next_month, sum_in_words, or your own as FILE.py:NAME. Default: arithmetic.
        data: A file of arithmetic problems: CSV, JSON, Parquet or text.
        encoding: The encoding of the --data file, such as cp1251. Default: Unicode, or Windows-1252.
        op: The operation: add, sub, mul. It is required where a template or a file names none.
        digits: Digits in each operand, as 5 or 2-10. Default: 5, but 4 for patch, 2 for encoding, 3 for transfer
            and the task sums, and 2-10 with --size full. Limit: 100.
        operands: How many numbers each problem adds, from 3 up. It selects the task sums. Limit: 5.
        n: The number of problems, split 80/10/10 into train, validation and test. Default: 700, of which 200 are
            for testing; patch scores 32, and repair 1,000. Limit: 1,000,000.
        split_by: What is hashed to assign a split: problem, or one input such as a, to hold out its values.
        seed: The random seed for the problems, the controls and the fits. Limit: 18,446,744,073,709,551,615.
        size: quick, or full for the sample sizes of Zhu et al.
        template: The prompt: question, numprobe, bare, spaced, or a text with {a} and {b}, in which \n is a line
            break and \\n is not. Default: question, or the task's own.
        shots: The number of few-shot examples before each problem. Limit: 1,000.
        chat: Wrap each problem in the chat template.
        chat_options: Options for the chat template, as enable_thinking=false.
        prefill: Text that begins each reply. It may use the template's fields, as in '{a} {op} {b} = '.
        bos: Start each prompt with the start token, if the tokenizer does not add it.
        answer: Read the first answer, the final one of a whole reply, or only the first word. Default: first; with
            --chat, final.
        max_tokens: The most tokens to generate for an answer. Default: 30, or more for longer answers; with
            --answer final, 512, or 4,096 for a model that thinks. Limit: 131,072.
        stop: A stop sequence for generation, in place of the one that --answer implies.
        parse: Your own function that reads the answer from a reply, as FILE.py:NAME.
        device: The device to run on, such as cpu, cuda or cuda:1.
        dtype: float32, bfloat16 or float16. Default: float32, or bfloat16 on a GPU that has it.
        revision: The branch, tag or commit of the model to load.
        trust_remote_code: Run code that comes with the model.
        ray: Spread the work over Ray: a cluster's address, or local.
        workers: The number of Ray actors, each with a copy of the model. Default: one per GPU or node. Limit:
            1,024.
        tasks: Two to 12 tasks: any that --task takes, or the operations add, sub, mul. One may have its own number
            of digits, as in mul:2. Default: add,sub.
        variable: Variables whose heads make up a circuit. A task that has none of them takes all its own.
        at: all, to find and ablate heads at every token. Default: where each variable is.
        heads: Take so many top heads for each variable. Default: the fewest that restore 90% of its effect; with
            --at all, those that each restore 1%. Limit: 100,000.
        layers: Layers to use, as 4 or 0-7,20. Default: all, though a quick sweep tries only some. Limit: 9,999.
        search_rows: Training pairs that rank a task's heads. Default: set by --size. Limit: 1,000,000.
        test_rows: The most test problems on which an intervention is scored. Limit: 1,000,000.

    Returns:
        A `Result`, with the figures in `summary`, the data frames in `tables` and the report's path in `report`.

    Example:
        result = numlever.transfer("HuggingFaceTB/SmolLM2-360M", tasks="add,sub,sum_in_words")
        print(result)
    """

def encoding(
    model: Any = None,
    problems: Problems = None,
    *,
    config: str | Path | None = None,
    tokenizer: Any = None,
    out: str | Path | None = None,
    seeds: str | int | Iterable[int] | None = None,
    dry_run: bool = False,
    progress: bool = True,
    on_finding: Callable[[str], None] | None = None,
    on_step: Callable[[str], None] | None = None,
    task: Task | str | None = None,
    data: str | Path | None = None,
    encoding: str | None = None,
    op: str = 'add',
    digits: int | str | Iterable[int] | None = None,
    operands: int | None = None,
    n: int | None = None,
    split_by: str = 'problem',
    seed: int = 0,
    size: str = 'quick',
    template: str | Iterable[str] | None = None,
    shots: int = 0,
    chat: bool = False,
    chat_options: str | Mapping[str, Any] | None = None,
    prefill: str | None = None,
    bos: bool = False,
    answer: str | None = None,
    max_tokens: int | None = None,
    stop: str | Sequence[str] | Callable[[str], bool] | None = None,
    parse: str | Callable[..., Any] | None = None,
    device: str = 'auto',
    dtype: str | torch.dtype = 'auto',
    revision: str | None = None,
    trust_remote_code: bool = False,
    ray: str | None = None,
    workers: int | None = None,
    layers: int | str | Iterable[int] | None = None,
    test_rows: int | None = None,
    search_rows: int | None = None,
) -> Result:
    r"""What shape do numbers have, and which does the model use?

    Each code is scored by how much it explains of the activations of the prompt's first number, and by how much of
    the model's behaviour it restores when it is patched in.

    Args:
        model: A hub name, a folder, a `Model`, or a transformers model that is already loaded.
        problems: A list of the task's problems, or a file of them. By default they are drawn.
        config: A study file in TOML. Arguments take precedence over its keys.
        tokenizer: The tokenizer of a transformers model that is already loaded.
        out: The run folder. By default it is a new one under runs/.
        seeds: Seeds with which to repeat the run, as "0-4", for each figure's mean and spread.
        dry_run: Whether to return an estimate of the work and its cost, and do none of it.
        progress: Whether to show progress bars.
        on_finding: A function that is called with each finding, as a sentence, as soon as it is known.
        on_step: A function that is called with each step's table, as text, as soon as it is known.
        task: arithmetic, larger, sums, compare, compare_decimals, greater-than, mib, next_numeral, next_word,
            next_month, sum_in_words, or your own as FILE.py:NAME. Default: arithmetic.
        data: A file of arithmetic problems: CSV, JSON, Parquet or text.
        encoding: The encoding of the --data file, such as cp1251. Default: Unicode, or Windows-1252.
        op: The operation: add, sub, mul. It is required where a template or a file names none.
        digits: Digits in each operand, as 5 or 2-10. Default: 5, but 4 for patch, 2 for encoding, 3 for transfer
            and the task sums, and 2-10 with --size full. Limit: 100.
        operands: How many numbers each problem adds, from 3 up. It selects the task sums. Limit: 5.
        n: The number of problems, split 80/10/10 into train, validation and test. Default: 700, of which 200 are
            for testing; patch scores 32, and repair 1,000. Limit: 1,000,000.
        split_by: What is hashed to assign a split: problem, or one input such as a, to hold out its values.
        seed: The random seed for the problems, the controls and the fits. Limit: 18,446,744,073,709,551,615.
        size: quick, or full for the sample sizes of Zhu et al.
        template: The prompt: question, numprobe, bare, spaced, or a text with {a} and {b}, in which \n is a line
            break and \\n is not. Default: question, or the task's own.
        shots: The number of few-shot examples before each problem. Limit: 1,000.
        chat: Wrap each problem in the chat template.
        chat_options: Options for the chat template, as enable_thinking=false.
        prefill: Text that begins each reply. It may use the template's fields, as in '{a} {op} {b} = '.
        bos: Start each prompt with the start token, if the tokenizer does not add it.
        answer: Read the first answer, the final one of a whole reply, or only the first word. Default: first; with
            --chat, final.
        max_tokens: The most tokens to generate for an answer. Default: 30, or more for longer answers; with
            --answer final, 512, or 4,096 for a model that thinks. Limit: 131,072.
        stop: A stop sequence for generation, in place of the one that --answer implies.
        parse: Your own function that reads the answer from a reply, as FILE.py:NAME.
        device: The device to run on, such as cpu, cuda or cuda:1.
        dtype: float32, bfloat16 or float16. Default: float32, or bfloat16 on a GPU that has it.
        revision: The branch, tag or commit of the model to load.
        trust_remote_code: Run code that comes with the model.
        ray: Spread the work over Ray: a cluster's address, or local.
        workers: The number of Ray actors, each with a copy of the model. Default: one per GPU or node. Limit:
            1,024.
        layers: Layers to use, as 4 or 0-7,20. Default: all, though a quick sweep tries only some. Limit: 9,999.
        test_rows: The most test problems on which an intervention is scored. Limit: 1,000,000.
        search_rows: The most validation problems that a search uses. Default: set by --size. Limit: 1,000,000.

    Returns:
        A `Result`, with the figures in `summary`, the data frames in `tables` and the report's path in `report`.

    Example:
        result = numlever.encoding("HuggingFaceTB/SmolLM2-360M", layers="0,8,16")
        print(result)
    """

def reasoning(
    model: Any = None,
    problems: Problems = None,
    *,
    config: str | Path | None = None,
    tokenizer: Any = None,
    out: str | Path | None = None,
    seeds: str | int | Iterable[int] | None = None,
    dry_run: bool = False,
    progress: bool = True,
    on_finding: Callable[[str], None] | None = None,
    on_step: Callable[[str], None] | None = None,
    data: str | Path | None = None,
    encoding: str | None = None,
    digits: int | str | Iterable[int] | None = None,
    n: int | None = None,
    seed: int = 0,
    steps: int | str | Iterable[int] | None = None,
    template: str | Iterable[str] | None = None,
    shots: int | None = None,
    chat: bool = False,
    chat_options: str | Mapping[str, Any] | None = None,
    prefill: str | None = None,
    bos: bool = False,
    max_tokens: int | None = None,
    stop: str | Sequence[str] | Callable[[str], bool] | None = None,
    parse: str | Callable[..., Any] | None = None,
    device: str = 'auto',
    dtype: str | torch.dtype = 'auto',
    revision: str | None = None,
    trust_remote_code: bool = False,
    ray: str | None = None,
    workers: int | None = None,
    solutions: str = 'generated',
    temperature: float | None = None,
    samples: int = 1,
    questions: str | Iterable[str] | None = None,
    layers: int | str | Iterable[int] | None = None,
    circuit: Circuit | str | Path | None = None,
    components: str = 'heads',
) -> Result:
    r"""What happens in a worked solution?

    It checks each stated step, changes a result to see whether the answer follows, and ablates a circuit to see
    whether the steps need it. A problem is a question, or a mapping with its question, answer and solution.

    Args:
        model: A hub name, a folder, a `Model`, or a transformers model that is already loaded.
        problems: A list of the task's problems, or a file of them. By default they are drawn.
        config: A study file in TOML. Arguments take precedence over its keys.
        tokenizer: The tokenizer of a transformers model that is already loaded.
        out: The run folder. By default it is a new one under runs/.
        seeds: Seeds with which to repeat the run, as "0-4", for each figure's mean and spread.
        dry_run: Whether to return an estimate of the work and its cost, and do none of it.
        progress: Whether to show progress bars.
        on_finding: A function that is called with each finding, as a sentence, as soon as it is known.
        on_step: A function that is called with each step's table, as text, as soon as it is known.
        data: A file of word problems, such as GSM8K's, SVAMP's or a chat log. Default: built-in problems.
        encoding: The encoding of the --data file, such as cp1251. Default: Unicode, or Windows-1252.
        digits: Digits in the numbers of built-in problems, as 3 or 2-4. Default: 2. Limit: 100.
        n: The number of problems. A fifth of them, and at most 32, are held out to take means and to choose a
            layer. Default: 120. Limit: 1,000,000.
        seed: The random seed for the problems, the controls and the fits. Limit: 18,446,744,073,709,551,615.
        steps: Steps in a built-in problem, as 4 or 2-6. Default: 2-3. Limit: 100.
        template: The prompt: a text with {question}, in which \n is a line break. Default: 'Question:
            {question}\nAnswer:', or with --chat the question alone.
        shots: The number of built-in problems that are shown solved before each problem. Default: 3, or none with
            --chat or given solutions. Limit: 1,000.
        chat: Wrap each problem in the chat template.
        chat_options: Options for the chat template, as enable_thinking=false.
        prefill: Text that begins each reply. It may use the template's fields, as in '{a} {op} {b} = '.
        bos: Start each prompt with the start token, if the tokenizer does not add it.
        max_tokens: The most tokens to generate for a solution. Default: 512, or 4,096 for a model that thinks.
            Limit: 131,072.
        stop: A stop sequence for generation, in place of the one that --answer implies.
        parse: Your own function that reads the answer from a reply, as FILE.py:NAME.
        device: The device to run on, such as cpu, cuda or cuda:1.
        dtype: float32, bfloat16 or float16. Default: float32, or bfloat16 on a GPU that has it.
        revision: The branch, tag or commit of the model to load.
        trust_remote_code: Run code that comes with the model.
        ray: Spread the work over Ray: a cluster's address, or local.
        workers: The number of Ray actors, each with a copy of the model. Default: one per GPU or node. Limit:
            1,024.
        solutions: generated by the model, or given with the problems.
        temperature: Sample the solutions at this temperature. Default: greedy.
        samples: The number of sampled solutions to each problem. Limit: 1,000.
        questions: What to ask: errors (check each step, which is always done), text (change a result in the text),
            activations (also change it only in its activations), ablation (ablate a circuit). Default: all.
        layers: The layers at which a result's activations are replaced, as 4 or 0-7,20. Default: 6, spread. Limit:
            9,999.
        circuit: The saved circuit to ablate. Default: the heads of the carry and of the operands' digits, found on
            bare sums.
        components: What to ablate of --circuit.

    Returns:
        A `Result`, with the figures in `summary`, the data frames in `tables` and the report's path in `report`.

    Example:
        result = numlever.reasoning("HuggingFaceTB/SmolLM2-360M", steps="2-4")
        print(result)
    """

def repair(
    model: Any = None,
    problems: Problems = None,
    *,
    config: str | Path | None = None,
    tokenizer: Any = None,
    out: str | Path | None = None,
    seeds: str | int | Iterable[int] | None = None,
    dry_run: bool = False,
    progress: bool = True,
    on_finding: Callable[[str], None] | None = None,
    on_step: Callable[[str], None] | None = None,
    task: Task | str | None = None,
    data: str | Path | None = None,
    encoding: str | None = None,
    op: str = 'add',
    digits: int | str | Iterable[int] | None = None,
    operands: int | None = None,
    n: int | None = None,
    split_by: str = 'problem',
    seed: int = 0,
    size: str = 'quick',
    template: str | Iterable[str] | None = None,
    shots: int = 0,
    chat: bool = False,
    chat_options: str | Mapping[str, Any] | None = None,
    prefill: str | None = None,
    bos: bool = False,
    answer: str | None = None,
    max_tokens: int | None = None,
    stop: str | Sequence[str] | Callable[[str], bool] | None = None,
    parse: str | Callable[..., Any] | None = None,
    device: str = 'auto',
    dtype: str | torch.dtype = 'auto',
    revision: str | None = None,
    trust_remote_code: bool = False,
    ray: str | None = None,
    workers: int | None = None,
    layers: int | str | Iterable[int] | None = None,
    test_rows: int | None = None,
    search_rows: int | None = None,
    method: str | Iterable[str] | None = None,
    fit_steps: int | None = None,
    fit_digits: int = 6,
    random_heads: bool = False,
    random_mlps: bool = False,
    lengths: int | str | Iterable[int] | None = None,
    rank: int | None = None,
    hardness: float | None = None,
    wordings: str = 'same',
    start_from: str | Path | None = None,
) -> Result:
    r"""Fit and score edits that fix answers.

    Each `method` is saved, and is scored beside a few-shot prompt and the oracle, which is told the answer.

    Args:
        model: A hub name, a folder, a `Model`, or a transformers model that is already loaded.
        problems: A list of the task's problems, or a file of them. By default they are drawn.
        config: A study file in TOML. Arguments take precedence over its keys.
        tokenizer: The tokenizer of a transformers model that is already loaded.
        out: The run folder. By default it is a new one under runs/.
        seeds: Seeds with which to repeat the run, as "0-4", for each figure's mean and spread.
        dry_run: Whether to return an estimate of the work and its cost, and do none of it.
        progress: Whether to show progress bars.
        on_finding: A function that is called with each finding, as a sentence, as soon as it is known.
        on_step: A function that is called with each step's table, as text, as soon as it is known.
        task: arithmetic, larger, sums, compare, compare_decimals, greater-than, mib, next_numeral, next_word,
            next_month, sum_in_words, or your own as FILE.py:NAME. Default: arithmetic.
        data: A file of arithmetic problems: CSV, JSON, Parquet or text.
        encoding: The encoding of the --data file, such as cp1251. Default: Unicode, or Windows-1252.
        op: The operation: add, sub, mul. It is required where a template or a file names none.
        digits: Digits in each operand, as 5 or 2-10. Default: 5, but 4 for patch, 2 for encoding, 3 for transfer
            and the task sums, and 2-10 with --size full. Limit: 100.
        operands: How many numbers each problem adds, from 3 up. It selects the task sums. Limit: 5.
        n: The number of problems, split 80/10/10 into train, validation and test. Default: 700, of which 200 are
            for testing; patch scores 32, and repair 1,000. Limit: 1,000,000.
        split_by: What is hashed to assign a split: problem, or one input such as a, to hold out its values.
        seed: The random seed for the problems, the controls and the fits. Limit: 18,446,744,073,709,551,615.
        size: quick, or full for the sample sizes of Zhu et al.
        template: The prompt: question, numprobe, bare, spaced, or a text with {a} and {b}, in which \n is a line
            break and \\n is not. Default: question, or the task's own.
        shots: The number of few-shot examples before each problem. Limit: 1,000.
        chat: Wrap each problem in the chat template.
        chat_options: Options for the chat template, as enable_thinking=false.
        prefill: Text that begins each reply. It may use the template's fields, as in '{a} {op} {b} = '.
        bos: Start each prompt with the start token, if the tokenizer does not add it.
        answer: Read the first answer, the final one of a whole reply, or only the first word. Default: first; with
            --chat, final.
        max_tokens: The most tokens to generate for an answer. Default: 30, or more for longer answers; with
            --answer final, 512, or 4,096 for a model that thinks. Limit: 131,072.
        stop: A stop sequence for generation, in place of the one that --answer implies.
        parse: Your own function that reads the answer from a reply, as FILE.py:NAME.
        device: The device to run on, such as cpu, cuda or cuda:1.
        dtype: float32, bfloat16 or float16. Default: float32, or bfloat16 on a GPU that has it.
        revision: The branch, tag or commit of the model to load.
        trust_remote_code: Run code that comes with the model.
        ray: Spread the work over Ray: a cluster's address, or local.
        workers: The number of Ray actors, each with a copy of the model. Default: one per GPU or node. Limit:
            1,024.
        layers: Layers to use, as 4 or 0-7,20. Default: all, though a quick sweep tries only some. Limit: 9,999.
        test_rows: The most test problems on which an intervention is scored. Limit: 1,000,000.
        search_rows: The most validation problems that a search uses. Default: set by --size. Limit: 1,000,000.
        method: From vector,constant,lowrank,pointer_blind,pointer,calculator. Default: all; quick study: vector.
        fit_steps: Steps of gradient descent. Default: by method. Limit: 1,000,000.
        fit_digits: The longest operands that either pointer is fitted on. Limit: 100.
        random_heads: Fit the guided pointer on as many random heads too, as a control.
        random_mlps: Refit the guided pointer with the MLPs above it re-initialised.
        lengths: Other lengths to score, or none. Default: the two neighbours; with either pointer, 2,10,20,30 too.
            Limit: 100.
        rank: The rank of lowrank. Default: what 0.2% of the model's size allows. Limit: 65,536, and the model's
            width.
        hardness: The share of a fresh problem's columns put at the brink of a carry: from the start for either
            pointer, and otherwise after 300 steps. Default: by method.
        wordings: Fit on the same template that is tested, or on many others and never on it.
        start_from: A saved vector, constant or lowrank repair, to go on fitting.

    Returns:
        A `Result`, with the figures in `summary`, the data frames in `tables` and the report's path in `report`.

    Example:
        result = numlever.repair("HuggingFaceTB/SmolLM2-360M", method="vector,calculator")
        print(result)
    """
