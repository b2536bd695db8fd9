"""Tiny random GGUF models with f32 weights, one for each kind of cache that llama.cpp keeps.

Attention decides their logits, and their keys have offsets and outlier channels as trained models'
do. The vocabulary is bytes. Where the output has its own weights, greedy text is printable ASCII.
"""

import functools

import gguf
import numpy as np

WIDTH, HIDDEN, HEADS, KV_HEADS, HEAD_DIM = 128, 32, 4, 2, 64
WINDOW = 200
SPECIAL = {
    "<unk>": gguf.TokenType.UNKNOWN,
    "<s>": gguf.TokenType.CONTROL,
    "</s>": gguf.TokenType.CONTROL,
    "▁": gguf.TokenType.NORMAL,
}
VOCABULARY = len(SPECIAL) + 256
CHAT_TEMPLATE = (
    "{% for message in messages %}{{ message.role }}: {{ message.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)
# Channel 0 of the residual stream holds this constant. Only the keys read it, as their offsets.
CONSTANT = 4.0


def save(path, architecture, settings, tensors):
    """Writes a GGUF. `settings` are keys without the architecture, and `tensors` are by name.

    A tensor is a float32 array, or a pair of its bytes and their ggml type.
    """
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in settings.items():
        add = {int: writer.add_uint32, float: writer.add_float32, str: writer.add_string}
        add.get(type(value), writer.add_array)(f"{architecture}.{key}", value)
    writer.add_tokenizer_model("llama")
    writer.add_token_list([*SPECIAL, *(f"<0x{byte:02X}>" for byte in range(256))])
    writer.add_token_types([*SPECIAL.values(), *[gguf.TokenType.BYTE] * 256])
    writer.add_token_scores([0.0] * VOCABULARY)
    writer.add_chat_template(CHAT_TEMPLATE)
    for name, tensor in tensors.items():
        data, kind = tensor if isinstance(tensor, tuple) else (tensor.astype(np.float32), None)
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class Model:
    """A model under construction. Matrices are [outputs, inputs]."""

    def __init__(self, architecture, layers=2, head_dim=HEAD_DIM, seed=0):
        self.architecture, self.layers, self.head_dim = architecture, layers, head_dim
        self.random = np.random.default_rng(seed)
        self.settings = {
            "block_count": layers,
            "context_length": 32768,
            "embedding_length": WIDTH,
            "feed_forward_length": HIDDEN,
            "attention.head_count": HEADS,
            "attention.head_count_kv": KV_HEADS,
            "attention.key_length": head_dim,
            "attention.value_length": head_dim,
            "attention.layer_norm_rms_epsilon": 1e-5,
            "attention.layer_norm_epsilon": 1e-5,
        }
        embedding, output = self.normal(VOCABULARY, WIDTH), 2 * self.reader(VOCABULARY)
        embedding[:, 0] = CONSTANT
        byte = np.arange(VOCABULARY) - len(SPECIAL)
        output[(byte < ord(" ")) | (byte > ord("~"))] = 0
        self.tensors = {
            "token_embd.weight": embedding,
            "output_norm.weight": np.ones(WIDTH),
            "output.weight": output,
        }

    def normal(self, *shape):
        return self.random.standard_normal(shape)

    def matrix(self, *shape):
        """Keeps the variance of its input."""
        return self.normal(*shape) / np.sqrt(shape[-1])

    def reader(self, *outputs):
        """A matrix that reads the residual stream, but not its constant."""
        return self.matrix(*outputs, WIDTH) * (np.arange(WIDTH) > 0)

    def writer(self, inputs, gain=1.0):
        """A matrix that adds to the residual stream, but not to its constant."""
        return gain * self.matrix(WIDTH, inputs) * (np.arange(WIDTH) > 0)[:, None]

    def keys(self, heads, dim):
        """Each channel has an offset, and the last one of each half is an outlier."""
        weight = self.reader(heads, dim)
        weight[..., 0] = 0.7 * self.normal(heads, dim) / CONSTANT
        weight[:, [dim // 2 - 1, dim - 1]] *= 2
        weight[:, [dim // 2 - 1, dim - 1], 0] = self.random.choice([-6, 6], (heads, 2)) / CONSTANT
        return weight.reshape(-1, WIDTH)

    def add(self, layer, **tensors):
        """Adds a layer's weights. A name that ends in `_bias` is a bias."""
        for name, tensor in tensors.items():
            stem = name.removesuffix("_bias")
            self.tensors[f"blk.{layer}.{stem}.{'weight' if stem == name else 'bias'}"] = tensor

    def norms(self, layer, *names, size=WIDTH):
        self.add(layer, **{name: np.ones(size) for name in names})

    def attention(self, layer, heads=HEADS, kv_heads=KV_HEADS, dim=None):
        """Scores spread enough that a few dozen keys carry a query's weight."""
        dim = dim or self.head_dim
        self.norms(layer, "attn_norm")
        self.add(
            layer,
            attn_q=1.2 * self.reader(heads * dim),
            attn_k=self.keys(kv_heads, dim),
            attn_v=self.reader(kv_heads * dim),
            attn_output=self.writer(heads * dim, gain=2.5),
        )

    def feed_forward(self, layer):
        self.norms(layer, "ffn_norm")
        self.add(
            layer,
            ffn_gate=self.reader(HIDDEN),
            ffn_up=self.reader(HIDDEN),
            ffn_down=self.writer(HIDDEN, gain=0.5),
        )

    def tie_embeddings(self):
        """As Gemma does. Random signs keep a token from predicting itself."""
        del self.tensors["output.weight"]
        self.tensors["token_embd.weight"] /= np.sqrt(WIDTH)
        self.tensors["output_norm.weight"] = self.random.choice([-1.5, 1.5], WIDTH)

    def save(self, path):
        save(path, self.architecture, self.settings, self.tensors)
        return path


def llama(architecture="llama", settings=None, **sizes):
    """Grouped queries, and RoPE on adjacent channels."""
    model = Model(architecture, **sizes)
    model.settings |= settings or {}
    for layer in range(model.layers):
        model.attention(layer)
        model.feed_forward(layer)
    return model


def neox():
    """RoPE on the two halves of a head."""
    return llama("qwen2", head_dim=WIDTH // HEADS)


def partial_rope():
    """RoPE on the first quarter of a head."""
    model = llama("stablelm", {"rope.dimension_count": 8}, head_dim=WIDTH // HEADS)
    model.tensors["output_norm.bias"] = np.zeros(WIDTH)
    for layer in range(model.layers):
        model.add(layer, attn_norm_bias=np.zeros(WIDTH), ffn_norm_bias=np.zeros(WIDTH))
    return model


YARN = {
    "rope.scaling.type": "yarn",
    "rope.scaling.factor": 4.0,
    "rope.scaling.original_context_length": 256,
}


def yarn():
    return llama(settings=YARN)


def frequency_factors():
    """Llama 3's RoPE, whose low frequencies are divided by a tensor."""
    model = llama()
    model.tensors["rope_freqs.weight"] = np.linspace(-3, 16, HEAD_DIM // 2).clip(1, 8)
    return model


def normed_keys():
    """Keys are normed and weighted after RoPE, so a shift divides, turns and multiplies a copy."""
    model = llama("hunyuan-dense")
    for layer in range(model.layers):
        weights = model.random.uniform(0.5, 1.5, HEAD_DIM)
        model.add(layer, attn_q_norm=np.full(HEAD_DIM, 1.8), attn_k_norm=weights)
    return model


def gemma2():
    """A sliding window in layer 0, and soft caps low enough to bend the scores."""
    model = llama("gemma2", {"attention.sliding_window": WINDOW, "attn_logit_softcapping": 5.0})
    model.tie_embeddings()
    for layer in range(model.layers):
        model.norms(layer, "post_attention_norm", "post_ffw_norm")
    return model


def gpt_oss():
    """Sinks that take about half of the weight, and a sliding window in layer 0.

    Both experts are always used, so that no rounding can change the choice.
    """
    model = Model("gpt-oss")
    model.settings |= {
        "attention.sliding_window": WINDOW,
        "expert_count": 2,
        "expert_used_count": 2,
        "expert_feed_forward_length": HIDDEN,
    }
    for layer in range(model.layers):
        model.attention(layer)
        model.norms(layer, "post_attention_norm")
        model.add(
            layer,
            attn_sinks=6 + model.normal(HEADS),
            attn_output_bias=np.zeros(WIDTH),
            ffn_gate_inp=model.reader(2),
            ffn_gate_inp_bias=np.zeros(2),
            ffn_gate_exps=model.reader(2, HIDDEN),
            ffn_gate_exps_bias=np.zeros((2, HIDDEN)),
            ffn_up_exps=model.reader(2, HIDDEN),
            ffn_up_exps_bias=np.zeros((2, HIDDEN)),
            ffn_down_exps=np.stack([model.writer(HIDDEN, gain=0.5) for _ in range(2)]),
            ffn_down_exps_bias=np.zeros((2, WIDTH)),
        )
    return model


def alibi():
    """MPT: no RoPE, and a bias by distance. Head 3's slope is 1/256."""
    model = llama("mpt", {"attention.max_alibi_bias": 8.0}, head_dim=WIDTH // HEADS)
    for layer in range(model.layers):
        del model.tensors[f"blk.{layer}.ffn_gate.weight"]
        parts = [model.tensors.pop(f"blk.{layer}.attn_{part}.weight") for part in "qkv"]
        model.add(layer, attn_qkv=np.concatenate(parts))
    return model


def mla(architecture="deepseek2"):
    """DeepSeek-V2: one head of keys, 64 latent channels and 32 of RoPE. Its values are the 64."""
    latent, rope, plain = 64, 32, 32
    model = Model(architecture)
    model.settings |= YARN | {
        "attention.head_count_kv": 1,
        "attention.key_length": latent + rope,
        "attention.value_length": latent,
        "attention.key_length_mla": plain + rope,
        "attention.value_length_mla": plain,
        "attention.q_lora_rank": latent,
        "attention.kv_lora_rank": latent,
        "rope.dimension_count": rope,
        "rope.scaling.yarn_log_multiplier": 0.0707,
        "leading_dense_block_count": model.layers,
        "expert_feed_forward_length": HIDDEN,
        "expert_shared_count": 1,
    }
    for layer in range(model.layers):
        model.norms(layer, "attn_norm")
        model.norms(layer, "attn_q_a_norm", "attn_kv_a_norm", size=latent)
        model.add(
            layer,
            attn_q_a=model.reader(latent),
            attn_q_b=model.matrix(HEADS * (plain + rope), latent),
            attn_kv_a_mqa=np.concatenate([model.reader(latent), model.keys(1, rope)]),
            attn_k_b=model.matrix(HEADS, latent, plain),
            attn_v_b=model.matrix(HEADS, plain, latent),
            attn_output=model.writer(HEADS * plain, gain=2.5),
        )
        model.feed_forward(layer)
    return model


def top_k():
    """DeepSeek-V3.2: MLA, in which an indexer shows each query 96 keys."""
    model, heads, dim = mla("deepseek32"), 2, 64
    model.settings |= {
        "attention.indexer.head_count": heads,
        "attention.indexer.key_length": dim,
        "attention.indexer.top_k": 96,
        "expert_gating_func": 1,
    }
    for layer in range(model.layers):
        indexer = {
            "indexer.k_norm": np.ones(dim),
            "indexer.k_norm_bias": np.zeros(dim),
            "indexer.proj": model.reader(heads),
            "indexer.attn_k": model.reader(dim),
            "indexer.attn_q_b": model.matrix(heads * dim, model.settings["attention.q_lora_rank"]),
        }
        model.add(layer, **indexer)
    return model


def injected():
    """A DFlash draft: a batch of embeddings writes keys and values, and attends to nothing."""
    model = llama("dflash", {"target_layers": [0]})
    model.tensors |= {"fc.weight": np.eye(WIDTH), "enc.output_norm.weight": np.ones(WIDTH)}
    for layer in range(model.layers):
        model.add(layer, attn_q_norm=np.full(HEAD_DIM, 1.8), attn_k_norm=np.ones(HEAD_DIM))
    return model


def shared():
    """Gemma 4: layers 2 and 3 read the caches of 0 and 1. Windowed heads are half as large."""
    model = Model("gemma4", layers=4)
    model.settings |= {
        "attention.sliding_window": WINDOW,
        "attention.sliding_window_pattern": [True, False] * 2,
        "attention.shared_kv_layers": 2,
        "attention.key_length_swa": HEAD_DIM // 2,
        "attention.value_length_swa": HEAD_DIM // 2,
        "rope.dimension_count": HEAD_DIM,
        "rope.dimension_count_swa": HEAD_DIM // 2,
        "embedding_length_per_layer_input": 0,
    }
    model.tie_embeddings()
    model.tensors["rope_freqs.weight"] = np.where(np.arange(HEAD_DIM // 2) < 8, 1, 1e30)
    for layer in range(model.layers):
        dim = HEAD_DIM if layer % 2 else HEAD_DIM // 2
        model.attention(layer, dim=dim)
        model.feed_forward(layer)
        model.add(
            layer,
            attn_q_norm=np.full(dim, 1.5 / np.sqrt(dim)),  # The model does not scale its scores.
            attn_k_norm=np.ones(dim),
            post_attention_norm=np.full(WIDTH, 0.6),
            post_ffw_norm=np.full(WIDTH, 0.3),
        )
    return model


def hybrid():
    """LFM2: layers 0 and 2 are convolutions with a recurrent state, and 1 and 3 attend."""
    dim = WIDTH // HEADS
    model = Model("lfm2", layers=4, head_dim=dim)
    model.settings |= {"attention.head_count_kv": [0, KV_HEADS] * 2, "shortconv.l_cache": 3}
    model.tensors["token_embd_norm.weight"] = model.tensors.pop("output_norm.weight")
    for layer in range(model.layers):
        model.feed_forward(layer)
        if layer % 2:
            model.attention(layer)
            model.add(layer, attn_q_norm=np.full(dim, 1.8), attn_k_norm=np.ones(dim))
            continue
        model.norms(layer, "attn_norm")
        convolution = {
            "shortconv.conv": model.matrix(WIDTH, 3),
            "shortconv.in_proj": model.reader(3 * WIDTH),
            "shortconv.out_proj": model.writer(WIDTH, gain=0.3),
        }
        model.add(layer, **convolution)
    return model


FAMILIES = {
    "llama": llama,
    "neox": neox,
    "partial_rope": partial_rope,
    "yarn": yarn,
    "frequency_factors": frequency_factors,
    "normed_keys": normed_keys,
    "gemma2": gemma2,
    "gpt_oss": gpt_oss,
    "alibi": alibi,
    "mla": mla,
    "top_k": top_k,
    "shared": shared,
    "hybrid": hybrid,
    # Heads that kvsift cannot take, since their size is no multiple of 8.
    "odd_heads": functools.partial(llama, head_dim=36),
}
