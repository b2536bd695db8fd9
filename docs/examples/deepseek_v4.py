"""Runs whole attention layers of DeepSeek-V4 through kvsift, with random weights.

PyTorch does the projections, with the weights of transformers' DeepseekV4Attention. kvsift does the
rest. Run it with: python docs/examples/deepseek_v4.py
"""

from typing import Any

import torch
from transformers import DeepseekV4Config, DeepseekV4Model

import kvsift
from kvsift import Layer, Transform

RATIOS = {
    "sliding_attention": 0,
    "compressed_sparse_attention": 4,
    "heavily_compressed_attention": 128,
}


class Attention:
    """One layer. It adds what it stores to `layers`, from which the cache is then made.

    With `packed`, it rotates and snaps as the released model does, and stores 584 bytes for a
    latent and 68 for an indexer entry. Without, it computes in float32 as transformers does.
    """

    def __init__(self, module: Any, rotary: Any, layers: list[Layer], *, packed: bool) -> None:
        self.module = module
        self.packed = packed
        self.ratio = RATIOS[module.layer_type]
        self.frequencies = getattr(rotary, f"{module.rope_layer_type}_inv_freq")

        def add(dim: int, format: str, ratio: int, window: int | None = None) -> int:
            layers.append(Layer(1, dim, format if packed else "f32", ratio=ratio, window=window))
            return len(layers) - 1

        self.window_layer = add(module.head_dim, "fp8_latent", 1, module.sliding_window)
        self.entry_layer = add(module.head_dim, "fp8_latent", self.ratio) if self.ratio else None
        if self.ratio == 4:
            self.index_layer = add(module.config.index_head_dim, "fp4", 4)

    @torch.no_grad()
    def __call__(self, sequence: kvsift.Sequence, x: torch.Tensor) -> torch.Tensor:
        """Takes the sequence's next `[tokens, hidden]` inputs to its outputs."""
        module, tokens = self.module, len(x)
        positions = sequence.length(self.window_layer) + torch.arange(tokens)
        low_rank = module.q_a_norm(module.q_a_proj(x))
        q = module.q_b_proj(low_rank).view(tokens, -1, module.head_dim)
        indices = None
        if self.entry_layer is not None:
            self._compress(sequence, self.entry_layer, module.compressor, x)
        if self.ratio == 4:
            indices = self._select(sequence, x, low_rank, positions)
        heads = sequence.latent_attention(
            self._transform(norm=True)(q, positions),
            self._transform(norm=module.kv_norm.weight)(module.kv_proj(x), positions),
            window_layer=self.window_layer,
            entry_layer=self.entry_layer,
            indices=indices,
            sinks=module.sinks,
            frequencies=self.frequencies,
        )
        groups = module.o_a_proj(heads.view(tokens, module.config.o_groups, -1))
        output: torch.Tensor = module.o_b_proj(groups.flatten(1))
        return output

    def _transform(self, **steps: Any) -> Transform:
        epsilon = self.module.config.rms_norm_eps
        return Transform(frequencies=self.frequencies, epsilon=epsilon, **steps)

    def _compress(
        self, sequence: kvsift.Sequence, layer: int, owner: Any, x: torch.Tensor, **steps: Any
    ) -> None:
        transform = self._transform(norm=owner.kv_norm.weight, **steps)
        values, gates = owner.kv_proj(x), owner.gate_proj(x)
        sequence.compress(layer, values, gates, bias=owner.position_bias, transform=transform)

    def _select(
        self, sequence: kvsift.Sequence, x: torch.Tensor, low_rank: Any, positions: Any
    ) -> Any:
        indexer = self.module.compressor.indexer
        self._compress(sequence, self.index_layer, indexer, x, hadamard=self.packed)
        q = indexer.q_b_proj(low_rank).view(len(x), indexer.num_heads, indexer.head_dim)
        q = self._transform(hadamard=self.packed, snap="fp4" if self.packed else None)(q, positions)
        weights = indexer.scorer.weights_proj(x) / (indexer.num_heads * indexer.head_dim) ** 0.5
        indices, _ = sequence.indexer_top_k(self.index_layer, q, weights, indexer.index_topk)
        return indices


def random_model() -> Any:
    """One layer of each kind, with the released head sizes and fewer heads."""
    torch.manual_seed(0)
    settings: dict[str, Any] = {
        "vocab_size": 16,
        "hidden_size": 64,
        "num_hidden_layers": len(RATIOS),
        "layer_types": list(RATIOS),
        "num_attention_heads": 4,
        "q_lora_rank": 32,
        "o_groups": 2,
        "o_lora_rank": 32,
        "index_n_heads": 32,
        "index_topk": 24,
        "moe_intermediate_size": 16,
        "n_routed_experts": 2,
        "num_experts_per_tok": 1,
        "mlp_layer_types": ["moe"] * len(RATIOS),
        "initializer_range": 0.1,
        "rope_parameters": {
            "rope_type": "yarn",
            "factor": 16.0,
            "original_max_position_embeddings": 65536,
        },
        "attn_implementation": "eager",
    }
    model: Any = DeepseekV4Model(DeepseekV4Config(**settings))
    for name, parameter in model.requires_grad_(False).named_parameters():
        if name.endswith(("sinks", "position_bias")):
            parameter.normal_()
        elif name.endswith("norm.weight"):
            parameter.uniform_(0.5, 1.5)
    return model.eval()


def record_layers(model: Any, tokens: int) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Runs transformers, and returns each attention layer's input and output."""
    records = []

    def record(_: Any, args: Any, kwargs: Any, output: Any) -> None:
        records.append(((args[0] if args else kwargs["hidden_states"])[0], output[0][0]))

    hooks = [
        each.self_attn.register_forward_hook(record, with_kwargs=True) for each in model.layers
    ]
    model(inputs_embeds=torch.randn(1, tokens, model.config.hidden_size), use_cache=False)
    for hook in hooks:
        hook.remove()
    return records


def main() -> None:
    model = random_model()
    records = record_layers(model, 300)
    for packed in (False, True):
        layers: list[Layer] = []
        attentions = [
            Attention(each.self_attn, model.rotary_emb, layers, packed=packed)
            for each in model.layers
        ]
        sequence = kvsift.Cache(layers, max_tokens=300).sequence()
        for attention, (x, expected) in zip(attentions, records, strict=True):
            # A prompt, then one token at a time.
            output = torch.cat([attention(sequence, rows) for rows in x.split([290] + [1] * 10)])
            error = (output - expected).norm() / expected.norm()
            storage = "packed" if packed else "float32"
            print(f"{attention.module.layer_type}, {storage}: {error:.1e} from transformers")


if __name__ == "__main__":
    main()
