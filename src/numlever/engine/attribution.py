"""What patching each head, MLP and neuron from a donor would do to a score, to first order, in one backward pass."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from numlever.engine.gradients import frozen
from numlever.engine.replay import Replay
from numlever.engine.runner import Runner, Score
from numlever.engine.sites import EMBED, Site
from numlever.errors import NumleverError
from numlever.tasks import Prompt

FLOAT16_SCALES = (2.0**10, 2.0**5, 1.0, 2.0**-5)  # for the largest entry of a row's gradient at the logits


def attributions(
    model: Runner,
    prompts: Sequence[Prompt],
    donors: Sequence[Prompt],
    at: str,
    sites: Sequence[Site],
    score: Score,
    gradients: int = 1,
) -> tuple[dict[Site, Tensor], dict[Site, Tensor]]:
    """For each site, (donor − base) · gradient (rows, units), and the donors' activations. An MLP is one unit.

    Each donor is as long as its prompt. Several `gradients` are taken at even steps along the way from the prompt's
    embeddings to the donor's, and averaged: integrated gradients.
    """
    reader, lengths = model.reading(donors, [at], sites), np.array([len(prompt) for prompt in prompts])
    theirs = {site: reader.shaped(site)[0, 0] for site in sites}
    found = {site: torch.zeros(len(prompts), 1 if site.part == "mlp" else own.shape[1]) for site, own in theirs.items()}

    def run(rows: np.ndarray) -> None:
        own, others = [prompts[row] for row in rows], [donors[row] for row in rows]
        base, slopes = _mean_gradient(model, own, others, at, sites, lambda logits: score(rows, logits), gradients)
        for site in sites:
            shares = (theirs[site][rows].to(base[site].device) - base[site]) * slopes[site]
            found[site][rows] = shares.view(len(rows), found[site].shape[1], -1).sum(dim=-1).cpu()

    groups = [np.flatnonzero(lengths == length) for length in np.unique(lengths)]
    most = max(model.lanes(int(lengths.max())) // 4, 1)
    model.halving([part for rows in groups for part in np.array_split(rows, -(-len(rows) // most))], run)
    return found, theirs


def _mean_gradient(
    model: Runner,
    prompts: list[Prompt],
    donors: list[Prompt],
    at: str,
    sites: Sequence[Site],
    score: Callable[[Tensor], Tensor],
    gradients: int,
) -> tuple[dict[Site, Tensor], dict[Site, Tensor]]:
    """The prompts' own activations at `at`, and the gradient there."""
    places, length = torch.tensor([prompt.index(at) for prompt in prompts]), len(prompts[0])
    start, toward, seen = int(places.min()), None, dict[Site, Tensor]()
    if gradients > 1:
        start = min(start, int((np.array([p.ids for p in prompts]) != [d.ids for d in donors]).any(axis=0).argmax()))
    replay = Replay(model, [Prompt(prompt.ids) for prompt in prompts], 0, start)
    where = torch.arange(len(prompts)), places - replay.start
    if gradients > 1:
        tokens = np.tile(np.arange(replay.start, length), (len(donors), 1))
        toward = model.read(donors, tokens, [EMBED])[0, 0].transpose(0, 1)

    def visit(site: Site, hidden: Tensor) -> Tensor:
        if site == EMBED:
            return (hidden if toward is None else hidden.lerp(toward.to(hidden), share)).detach().requires_grad_()
        seen[site] = hidden
        return hidden

    base, slopes = dict[Site, Tensor](), dict.fromkeys(sites, torch.zeros(()))
    with frozen(model):
        for share in np.arange(gradients) / gradients:  # noqa: B007 (`visit` reads it)
            logits = replay.logits(visit=visit, sites=sites)[:, 0]
            step_slopes = _score_gradients(score, logits, [seen[site] for site in sites], where)
            for site, slope in zip(sites, step_slopes, strict=True):
                base.setdefault(site, seen[site].detach()[where].float())
                slopes[site] = slopes[site] + slope / gradients
    return base, slopes


def _score_gradients(
    score: Callable[[Tensor], Tensor], logits: Tensor, activations: list[Tensor], where: tuple[Tensor, Tensor]
) -> list[Tensor]:
    """Returns the float32 gradient of each row's score at the rows and tokens `where` of each of the `activations`.

    A small gradient would underflow in float16. So each row's is scaled up on its way through the model, by the
    largest factor that does not overflow, and scaled back afterwards.
    """
    exact_logits = logits.float()
    total = score(exact_logits).sum()
    if logits.dtype != torch.float16:
        return [gradient[where].float() for gradient in torch.autograd.grad(total, activations)]
    (at_logits,) = torch.autograd.grad(total, exact_logits)
    largest = at_logits.abs().amax(dim=-1, keepdim=True).clamp(min=torch.finfo(torch.float32).tiny)
    has_gradient = largest.isfinite().flatten().cpu()  # A metric may be NaN on some rows.
    for scale in FLOAT16_SCALES:
        scaled = torch.autograd.grad(logits, activations, (at_logits / largest * scale).half(), retain_graph=True)
        picked = [gradient[where].float() for gradient in scaled]
        if all(gradient[has_gradient].isfinite().all() for gradient in picked):
            factors = largest / scale
            return [(gradient.flatten(1) * factors.to(gradient.device)).view_as(gradient) for gradient in picked]
    raise NumleverError("The gradient overflows in float16. Use --dtype float32 or bfloat16.")
