"""Attribution patching: a first-order estimate of what patching each head, MLP and neuron would do to a score.

One backward pass serves all of them. The patch comes from a donor, which is the counterfactual prompt.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from numlever.engine.batching import split_evenly
from numlever.engine.gradients import frozen
from numlever.engine.positions import Positions
from numlever.engine.relevance import PLAIN, AttributionMethod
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
    method: AttributionMethod = PLAIN,
) -> dict[Site, Tensor]:
    """Returns each site's attributions (rows, tokens, units), at the one position `at` or at "all" tokens.

    An attribution is (donor's activation − prompt's activation) · gradient of the score, and 0 past a row's end. A unit
    is a head, a neuron or a whole MLP. Each donor is as long as its prompt. `method` says how to take the gradient.
    """
    lengths = np.array([len(prompt) for prompt in prompts])
    estimates = {}
    for site in sites:
        units = 1 if site.part == "mlp" else model.parts.shape(site)[0]
        estimates[site] = torch.zeros(len(prompts), int(lengths.max()) if at == "all" else 1, units)

    def run(rows: np.ndarray) -> None:
        batch_prompts = [prompts[row] for row in rows]
        batch_donors = [donors[row] for row in rows]
        if at == "all":  # Before the first difference, the two runs are the same.
            tokens = np.arange(_first_difference(batch_prompts, batch_donors), len(batch_prompts[0]))
            places = donor_places = np.tile(tokens, (len(rows), 1))
        else:
            tokens = np.zeros(1, dtype=int)
            places = Positions([at]).places(batch_prompts)
            donor_places = Positions([at]).places(batch_donors)
        donor_run = model.reading(batch_donors, donor_places, sites)
        base_activations, mean_gradients = _mean_gradient(
            model, batch_prompts, batch_donors, places, sites, lambda logits: score(rows, logits), method
        )
        for site in sites:
            base = base_activations[site]
            terms = (donor_run.shaped(site)[0].transpose(0, 1).to(base.device) - base) * mean_gradients[site]
            by_unit = terms.reshape(*places.shape, estimates[site].shape[2], -1).sum(dim=-1)
            estimates[site][rows[:, None], tokens] = by_unit.cpu()

    max_rows = max(model.lanes(int(lengths.max())) // 4, 1)
    batches = []
    for length in np.unique(lengths):
        batches += split_evenly(np.flatnonzero(lengths == length), max_rows)
    model.halving(batches, run)
    return estimates


def _first_difference(prompts: Sequence[Prompt], donors: Sequence[Prompt]) -> int:
    """Returns the first index at which any of these prompts of one length has another token than its donor."""
    differs = np.array([prompt.ids for prompt in prompts]) != [donor.ids for donor in donors]
    return int(differs.any(axis=0).argmax())


def _mean_gradient(
    model: Runner,
    prompts: list[Prompt],
    donors: list[Prompt],
    places: np.ndarray,
    sites: Sequence[Site],
    score: Callable[[Tensor], Tensor],
    method: AttributionMethod,
) -> tuple[dict[Site, Tensor], dict[Site, Tensor]]:
    """Returns the unpatched activations at the token indices `places` (rows, tokens), and the mean gradient there."""
    gradients = method.gradients
    start = int(places.min())
    if gradients > 1:
        start = min(start, _first_difference(prompts, donors))
    replay = Replay(model, [Prompt(prompt.ids) for prompt in prompts], 0, start)
    where = torch.arange(len(prompts))[:, None], torch.from_numpy(places - replay.start)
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
    with frozen(model), method.rules(model.network):
        for donor_share in np.arange(gradients) / gradients:
            logits = replay.logits(visit=partial(visit, donor_share), sites=sites)[:, 0]
            step_gradients = score_gradients(score, logits, [activations[site] for site in sites], where)
            for site, gradient in zip(sites, step_gradients, strict=True):
                base_activations.setdefault(site, activations[site].detach()[where].float())
                mean_gradients[site] = mean_gradients[site] + gradient / gradients
    return base_activations, mean_gradients


def score_gradients(
    score: Callable[[Tensor], Tensor], logits: Tensor, activations: list[Tensor], where: Any = ...
) -> list[Tensor]:
    """Returns the float32 gradient of each row's score at each of the `activations`, or at their index `where`.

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
