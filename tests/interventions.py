"""One arm with every kind of edit and position, and the check that a model equals plain hooks under it."""

import reference
import tiny
import torch

from numlever import Add, Apply, Replace

WORDS = tiny.tokenizer()
TEXTS = ["7+12=", "no number", "a 345 b 6", "7+12=19, 8"]
NUMBER_ENDS = [[0, 3], [], [4, 8], [0, 3, 6, 9]]
REPLIES = ["19", "s", " 70", "ab"]
VALUES = 2 * torch.randn(8, 32, generator=torch.Generator().manual_seed(1))


def at_numbers(trace):
    return [number.tokens[-1] for number in trace.numbers]


def squash(hidden):
    return 2 * hidden.flip(-1).tanh()


ARM = [Replace(0, VALUES, at=at_numbers), Apply(1, squash, at="answer"), Add(2, VALUES[0], at="generated[0]")]


def plain_change(row):
    """What `ARM` does to one row."""
    first = sum(map(len, NUMBER_ENDS[:row]))
    values = dict(zip(NUMBER_ENDS[row], VALUES[first:], strict=False))

    def change(layer, token, state):
        if layer == 0:
            return values.get(token, state)
        if layer == 1 and token >= len(TEXTS[row]) - 1:
            return squash(state)
        return state + VALUES[0] if (layer, token) == (2, len(TEXTS[row])) else state

    return change


def ids_of(text):
    return WORDS(text).input_ids


def close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=2e-3, rtol=2e-3)


def plain_gradient(hf, text, layer, change):
    """The gradient (tokens, width) of the last logit of token 5 at a block's output."""
    shift = torch.zeros(len(text), 32, requires_grad=True)

    def shifted(here, token, state):
        state = change(here, token, state) if change else state
        return state + shift[token] if here == layer else state

    return torch.autograd.grad(reference.forward(hf, ids_of(text), shifted, gradients=True)[0][-1, 5], shift)[0]


def equals_the_plain_loop(model, plain):
    """Checks a model, on any device, against its copy on the processor."""
    written = model.generate(TEXTS, [[], ARM], max_tokens=3)
    logprobs = model.logprobs(TEXTS, REPLIES, [[], ARM])
    activations = model.activations(TEXTS, 3, "numbers", arms=[ARM[:2]])[3][0].split(list(map(len, NUMBER_ENDS)))
    gradients = model.gradients(TEXTS, 0, lambda logits: logits[..., 5], at="all", arms=[ARM[:2]])[0][0]
    assert written[0] != written[1]
    for row, (text, reply) in enumerate(zip(TEXTS, REPLIES, strict=True)):
        change = plain_change(row)
        logits, states = reference.forward(plain, ids_of(text + reply), change)
        close(logprobs[1, row], logits[len(text) - 1 : -1].log_softmax(-1)[range(len(reply)), ids_of(reply)].sum())
        close(activations[row], states[3, NUMBER_ENDS[row]])
        if row in (0, 3):
            tokens = reference.generate(plain, WORDS, ids_of(text), change, 3, None)
            assert written[1][row] == WORDS.decode(tokens, skip_special_tokens=True)
            close(gradients[row, : len(text)], plain_gradient(plain, text, 0, change))
    assert not gradients[0, len(TEXTS[0]) :].any()

    padding = [[0] * (10 - len(text)) for text in TEXTS]
    ids = torch.tensor([pad + ids_of(text) for pad, text in zip(padding, TEXTS, strict=True)]).to(model.hf.device)
    with model.editing(ARM):
        output = model.hf.generate(ids, attention_mask=(ids > 0).long(), max_new_tokens=3, pad_token_id=0)
        close(model.logprobs(TEXTS, REPLIES)[0], logprobs[1])
    assert WORDS.batch_decode(output[:, 10:].tolist(), skip_special_tokens=True) == written[1]


def equals_on_attention_weights(model, plain):
    """Checks the edits and gradients of patterns on any device against a `Model` on the processor."""
    arms = [[Apply("1.pattern", torch.square, at="all")], [Replace("2.pattern[1]", 0, at="numbers")]]
    close(*(side.logprobs(TEXTS, REPLIES, arms) for side in (model, plain)))
    close(*(side.gradients(TEXTS, "1.pattern", lambda logits: logits[:, 5], arms=arms) for side in (model, plain)))
