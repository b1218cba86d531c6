"""The methods of `Model` that let the model write."""

from collections.abc import Sequence
from typing import Any, Unpack

from numlever.engine.sampling import Sampling
from numlever.engine.stopping import StopRule
from numlever.engine.trace import Trace
from numlever.model.arguments import (
    Arms,
    OneArm,
    Prompts,
    WordingOptions,
    require_count,
    texts_or_ids,
    with_known_keywords,
)
from numlever.model.text import TextRunner
from numlever.settings import PromptSettings
from numlever.tasks import Example, Problem, Prompt, task_of
from numlever.tasks.answers.rule import Stop, ending_of


class Generating(TextRunner):
    """Generates texts and traces under edits."""

    @with_known_keywords
    def generate(
        self,
        prompts: Prompts,
        arms: Arms = ((),),
        *,
        max_tokens: int | None = None,
        stop: Stop = None,
        temperature: float = 0.0,
        top_p: float = 1.0,
        seed: int = 0,
        **wording: Unpack[WordingOptions],
    ) -> list[list[str]]:
        """Continues each prompt under each arm. The model's own generation settings are ignored.

        A continuation ends at the end token or at `max_tokens`, and a problem's also where its task's answer ends.
        A sample depends on the seed, the prompt and the number of equal prompts before it, and on nothing else. So all
        arms get the same noise, and other prompts change nothing.

        Args:
            prompts: One prompt or a list of them: texts, problems, traces or lists of token ids.
            arms: Lists of edits that act together. The default is the clean run alone.
            max_tokens: The most tokens to write. The default is that of `--max-tokens`.
            stop: A string or a list of strings that end the text, or a function that is given the text so far and
                returns whether it is over.
            temperature: The logits are divided by it before a token is drawn. At 0, decoding is greedy.
            top_p: Only the fewest likeliest tokens that together have this probability can be drawn.
            seed: The seed for sampling.
            **wording: `template`, `shots`, `chat`, `chat_options`, `prefill` and `bos`, as `Model` describes them.

        Returns:
            The continuations, as `texts[arm][row]`.

        Example:
            clean, steered = model.generate(["3 + 4 ="], [[], [numlever.Add("2", vector)]], max_tokens=8)
        """
        sampling = Sampling(temperature, top_p, seed)
        tokenised, rule = self._prompts_and_rule(prompts, max_tokens, stop, PromptSettings(**wording))
        tokens = self.decode(tokenised, self.prepare(arms, tokenised), rule, sampling=sampling).tokens
        return [[rule.text(row[row >= 0].tolist()) for row in arm] for arm in tokens]

    @with_known_keywords
    def rollouts(
        self,
        prompts: Prompts,
        n: int = 1,
        *,
        arm: OneArm = (),
        max_tokens: int | None = None,
        stop: Stop = None,
        temperature: float | None = None,
        top_p: float = 1.0,
        seed: int = 0,
        **wording: Unpack[WordingOptions],
    ) -> list[Trace]:
        """Generates replies as `generate` does, and returns them with their prompts as traces.

        Args:
            prompts: One prompt or a list of them: texts, problems, traces or lists of token ids. A trace's reply goes
                on from its last token.
            n: The number of samples of each prompt.
            arm: The edits under which to generate. Values for each row belong to the prompts, and serve every sample.
            max_tokens: The most tokens to write. The default is that of `--max-tokens`.
            stop: What ends a reply, as for `generate`.
            temperature: As for `generate`. The default is 1 for several samples, and greedy decoding for one.
            top_p: As for `generate`.
            seed: The seed for sampling.
            **wording: `template`, `shots`, `chat`, `chat_options`, `prefill` and `bos`, as `Model` describes them.

        Returns:
            A flat list of traces, in which the `n` samples of a prompt stand together.

        Example:
            traces = model.rollouts(["Tom has 16 apples and eats 7."], n=8, temperature=0.7, max_tokens=40)
        """
        require_count("n", n)
        sampling = Sampling(float(n > 1) if temperature is None else temperature, top_p, seed)
        tokenised, rule = self._prompts_and_rule(prompts, max_tokens, stop, PromptSettings(**wording))
        (edits,) = self.prepare([arm], tokenised)
        rows = [row for row in range(len(tokenised)) for _ in range(n)]
        repeated = [tokenised[row] for row in rows]
        repeated_arm = tuple(edit.take(rows) for edit in edits)
        (tokens,) = self.decode(repeated, [repeated_arm], rule, sampling=sampling).tokens
        return [
            self.tracer.trace(prompt, reply[reply >= 0].tolist())
            for prompt, reply in zip(repeated, tokens, strict=True)
        ]

    def _prompts_and_rule(
        self, prompts: Prompts, max_tokens: Any, stop: Stop, settings: PromptSettings
    ) -> tuple[Sequence[Prompt], StopRule]:
        """Returns the tokenised prompts, and the rule that ends their replies."""
        wording = settings.wording(seed=0)
        self._refuse_padding(prompts)
        inputs = texts_or_ids(prompts)
        ending = ending_of(stop)
        tokenised = self._prompts(inputs, wording)
        if max_tokens is None:
            max_tokens = settings.token_limit(wording, self.tokenizer, self.hf, tokenised)
        require_count("max_tokens", max_tokens)
        if ending is None and all(isinstance(prompt, Problem | Example) for prompt in inputs):
            ending = settings.rule(task_of(inputs[0]), inputs).ending
        return tokenised, self.stop_rule(max_tokens, ending)
