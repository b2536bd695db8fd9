"""Prefills a prompt, forks it, and decodes one token. A model would supply q, k and v."""

import numpy as np

import kvsift

TOKENS, QUERY_HEADS, KV_HEADS, DIM = 1000, 8, 2, 64


def main() -> None:
    rng = np.random.default_rng(0)
    q = rng.standard_normal((TOKENS + 1, QUERY_HEADS, DIM), np.float32)
    k, v = rng.standard_normal((2, TOKENS + 1, KV_HEADS, DIM), np.float32)

    with (
        kvsift.Cache(1, KV_HEADS, DIM, max_tokens=32768, keys="fib6", values="fib6") as cache,
        cache.sequence() as prompt,
    ):
        prompt.attend(0, q[:TOKENS], k[:TOKENS], v[:TOKENS])  # Prefill.
        with prompt.fork() as branch:  # Shares the prompt's pages.
            output = branch.attend(0, q[TOKENS:], k[TOKENS:], v[TOKENS:])  # Decode.
            print(f"{cache.usage.sequences} sequences share {cache.bytes_used // 1024} KiB")

    exact = kvsift.attention(q[TOKENS:], k, v)
    error = np.linalg.norm(output - exact) / np.linalg.norm(exact)
    print(f"Compression moved the output by {error:.1%}")


if __name__ == "__main__":
    main()
