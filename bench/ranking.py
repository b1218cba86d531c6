"""Times the ranking of every head and neuron by attribution against one plain forward pass."""

from typing import Any

import torch

from bench.timing import shown, spread, timed
from bench.workloads import Workloads
from numlever.engine.attribution import attributions


def compare_ranking(workloads: Workloads, rounds: int) -> dict[str, Any]:
    """Prints and returns both times.

    numlever's time includes the corrupted run on the donors. The plain pass unembeds only the last token.
    """
    model = workloads.model
    clean, donors, digits = workloads.pairs()
    sites = [*model.parts.having("head"), *model.parts.having("neuron")]
    ids = torch.tensor([prompt.ids for prompt in clean.prompts], device=model.network.device)

    def score(_: Any, logits: torch.Tensor) -> torch.Tensor:
        return logits[:, digits[1]] - logits[:, digits[0]]

    def ranked(rows: int) -> torch.Tensor:
        by_site = attributions(model, clean.prompts[:rows], donors.prompts[:rows], "last", sites, score)
        return torch.cat([scores.sum(dim=(0, 1)) for scores in by_site.values()]).argsort()

    @torch.inference_mode()
    def forward() -> None:
        model.hf(ids, logits_to_keep=1, use_cache=False)

    components = len(ranked(1))  # This also keeps the self-check of a model's first gradient out of the times.
    ranking_seconds = []
    forward_seconds = []
    for _ in range(rounds):
        ranking_seconds.append(timed(ranked, len(clean))[0])
        forward_seconds.append(timed(forward)[0])
    times = {"numlever": spread(ranking_seconds), "forward": spread(forward_seconds)}
    passes = times["numlever"]["median"] / times["forward"]["median"]
    print(f"ranking: {components:,} heads and neurons. {len(clean)} pairs")
    print(f"  {'numlever':<17}{shown(times['numlever'])}")
    print(f"  {'one forward':<17}{shown(times['forward'])}")
    print(f"  {passes:.2f} times one plain forward pass", flush=True)
    return {"workload": "ranking", "seconds": times, "forward_passes": passes}
