"""TransformerLens's edge attribution patching, in numlever's names for senders and receivers."""

from collections import Counter
from collections.abc import Callable
from copy import deepcopy
from typing import Any

from torch import Tensor
from transformer_lens.model_bridge import TransformerBridge
from transformer_lens.tools.analysis.attribution_patching import EdgeAttributionConfig, attribution_patch

from .contract import spare_tokenizer

NAMES = {
    "embed": "embed",
    "attn_head_out": "{layer}.head[{head}]",
    "mlp_out": "{layer}.mlp",
    "q_input": "{layer}.query[{head}]",
    "k_input": "{layer}.key[{head}]",
    "v_input": "{layer}.value[{head}]",
    "mlp_in": "{layer}.mlp",
    "logits": "logits",
}


class TransformerLensEdges:
    """Ranks the edges of a copy of the model, since the bridge replaces the submodules."""

    def __init__(self, hf: Any, tokenizer: Any) -> None:
        self.bridge = TransformerBridge.boot_transformers(
            hf.name_or_path, hf_model=deepcopy(hf), tokenizer=spare_tokenizer(tokenizer)
        ).eval()

    def rank(self, clean: Tensor, corrupted: Tensor, score: Callable[[Tensor], Tensor]) -> Any:
        """Returns each edge's mean attribution at each token. The library takes its gradient on its second prompts."""
        config = EdgeAttributionConfig(granularity="edge")
        return attribution_patch(self.bridge, corrupted, clean, lambda logits: score(logits[:, -1]).sum(), config)

    @staticmethod
    def by_name(ranking: Any) -> Counter[tuple[str, ...]]:
        """Returns the attributions summed over the tokens, by the names of sender and receiver."""
        totals: Counter[tuple[str, ...]] = Counter()
        for nodes, attribution in ranking.edge_scores.items():
            totals[tuple(NAMES[node.kind].format(layer=node.layer, head=node.head) for node in nodes)] += attribution
        return totals
