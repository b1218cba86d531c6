"""Attribution patching: a first-order estimate of what patching each head, MLP and neuron would do to a score.

One backward pass serves all of them. The patch comes from a donor, which is the counterfactual prompt.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from numlever.engine.batching import split_evenly
from numlever.engine.gradients import frozen
from numlever.engine.replay import Replay
from numlever.engine.runner import Runner, Score
from numlever.engine.sites import EMBED, Site
from numlever.errors import NumleverError
from numlever.tasks import Prompt

# In float16, the largest entry of a row's gradient at the logits is scaled to the first of these that stays finite.
FLOAT16_SCALES = (2.0**10, 2.0**5, 1.0, 2.0**-5)


def attributions(
    model: Runner,
    prompts: Sequence[Prompt],
    donors: Sequence[Prompt],
    at: str,
    sites: Sequence[Site],
    score: Score,
    gradients: int = 1,
) -> tuple[dict[Site, Tensor], dict[Site, Tensor]]:
    """Returns each site's attributions (rows, units), and the donors' activations there.

    An attribution is (donor's activation − prompt's activation) · gradient of the score. A unit is a head, a neuron or
    a whole MLP. Each donor is as long as its prompt. Several `gradients` are taken at even steps along the way from the
    prompt's embeddings to the donor's, and averaged: integrated gradients.
    """
    reader = model.reading(donors, [at], sites)
    donor_activations = {site: reader.shaped(site)[0, 0] for site in sites}
    estimates = {}
    for site, activations in donor_activations.items():
        units = 1 if site.part == "mlp" else activations.shape[1]
        estimates[site] = torch.zeros(len(prompts), units)

    def run(rows: np.ndarray) -> None:
        batch_prompts = [prompts[row] for row in rows]
        batch_donors = [donors[row] for row in rows]
        base_activations, mean_gradients = _mean_gradient(
            model, batch_prompts, batch_donors, at, sites, lambda logits: score(rows, logits), gradients
        )
        for site in sites:
            base = base_activations[site]
            terms = (donor_activations[site][rows].to(base.device) - base) * mean_gradients[site]
            estimates[site][rows] = terms.view(len(rows), estimates[site].shape[1], -1).sum(dim=-1).cpu()

    lengths = np.array([len(prompt) for prompt in prompts])
    max_rows = max(model.lanes(int(lengths.max())) // 4, 1)
    batches = []
    for length in np.unique(lengths):
        batches += split_evenly(np.flatnonzero(lengths == length), max_rows)
    model.halving(batches, run)
    return estimates, donor_activations


def _mean_gradient(
    model: Runner,
    prompts: list[Prompt],
    donors: list[Prompt],
    at: str,
    sites: Sequence[Site],
    score: Callable[[Tensor], Tensor],
    gradients: int,
) -> tuple[dict[Site, Tensor], dict[Site, Tensor]]:
    """Returns the prompts' unpatched activations at the position `at`, and the score's mean gradient there."""
    positions = torch.tensor([prompt.index(at) for prompt in prompts])
    start = int(positions.min())
    if gradients > 1:
        differs = np.array([prompt.ids for prompt in prompts]) != [donor.ids for donor in donors]
        start = min(start, int(differs.any(axis=0).argmax()))
    replay = Replay(model, [Prompt(prompt.ids) for prompt in prompts], 0, start)
    where = torch.arange(len(prompts)), positions - replay.start
    donor_embeddings = None
    if gradients > 1:
        tokens = np.tile(np.arange(replay.start, len(prompts[0])), (len(donors), 1))
        donor_embeddings = model.read(donors, tokens, [EMBED])[0, 0].transpose(0, 1)
    activations: dict[Site, Tensor] = {}

    def visit(donor_share: float, site: Site, hidden: Tensor) -> Tensor:
        if site != EMBED:
            activations[site] = hidden
            return hidden
        if donor_embeddings is not None:
            hidden = hidden.lerp(donor_embeddings.to(hidden), donor_share)
        return hidden.detach().requires_grad_()

    base_activations: dict[Site, Tensor] = {}
    mean_gradients = dict.fromkeys(sites, torch.zeros(()))
    with frozen(model):
        for donor_share in np.arange(gradients) / gradients:
            logits = replay.logits(visit=partial(visit, donor_share), sites=sites)[:, 0]
            step_gradients = _score_gradients(score, logits, [activations[site] for site in sites], where)
            for site, gradient in zip(sites, step_gradients, strict=True):
                base_activations.setdefault(site, activations[site].detach()[where].float())
                mean_gradients[site] = mean_gradients[site] + gradient / gradients
    return base_activations, mean_gradients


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
