"""The standard shape, which is one layer of Llama-3-8B, and the standard context lengths."""

Q_HEADS = 32
KV_HEADS = 8
GROUP = Q_HEADS // KV_HEADS
HEAD_DIM = 128

SHORT = 4096
LONG = 32768
LONGEST = 131072
