"""Lays out a profile's trial beside those of the uniform formats, and says what follows."""

import dataclasses

from kvsift import Profile
from kvsift.tune._trial import Trial

# In millinats. On SmolLM2, fib4 has about 2 and fib3 about 8; a rotated q4_0 cache has 25.
_SAFE, _USABLE = 5, 20


@dataclasses.dataclass(frozen=True)
class OwnType:
    """The model in the type of its weights, with nothing compressed.

    Attributes:
        name: Such as "bfloat16".
        millinats, top1: As in Trial. This is the noise that the model has in any case.
        step_seconds: A decode step at a short context, where attention takes next to nothing.
    """

    name: str
    millinats: float
    top1: float
    step_seconds: float


@dataclasses.dataclass(frozen=True)
class Report:
    """A profile's results on text that it was not fitted to. str() gives a table and the verdict.

    Attributes:
        profile: What was judged.
        tuned: Its trial.
        uniform: By format, those with one format in every layer, from the smallest to f16.
        sparse: The same for a few formats with one read budget in every layer, if the fit had one.
        own_type: The model's own noise.
        tokens, judged: The length of the text, and how many of its predictions were compared.
        target: The KL that was asked for, in millinats; or None.
    """

    profile: Profile
    tuned: Trial
    uniform: dict[str, Trial]
    sparse: dict[str, Trial]
    own_type: OwnType
    tokens: int
    judged: int
    target: float | None = None

    @property
    def verdict(self) -> str:
        """Whether the profile is safe to use, and whether it is worth using."""
        kl, own = self.tuned.millinats, self.own_type
        if kl <= own.millinats:
            said = f"Safe: it changes predictions less than the model's own {own.name} rounding."
        elif kl <= _SAFE:
            said = "Safe: it hardly changes the model's predictions."
        elif kl <= _USABLE:
            said = "Usable: it changes some predictions, so try it on your task, or spend more."
        else:
            said = "Not safe: it changes the model's predictions clearly. Spend more."
        if self.target is not None:
            met = "meets" if kl <= self.target else "misses"
            said += f" On this text it {met} the target of {self.target:g} millinats."
        return f"{said} {self._comparison()}"

    def _comparison(self) -> str:
        tuned, peers = self.tuned, self.sparse or self.uniform
        name = min(peers, key=lambda name: abs(peers[name].cache_bytes - tuned.cache_bytes))
        peer = peers[name]
        size = f"{tuned.cache_bytes / peer.cache_bytes:.2f} times the size"
        if peer.millinats <= tuned.millinats and peer.cache_bytes <= tuned.cache_bytes:
            return f"Uniform {name} is as good and no larger, so use that."
        ratio = tuned.millinats / max(peer.millinats, 1e-9)
        return f"Against uniform {name}, it has {ratio:.2f} times the KL at {size}."

    def __str__(self) -> str:
        own = self.own_type
        rows: list[tuple[str, ...]] = [
            ("", "KL (millinats)", "Top-1", "Cache (MB)", "Decode (ms)", "Attention (ms)")
        ]
        for name, trial in ({"profile": self.tuned} | self.sparse | self.uniform).items():
            attention = 1000 * trial.attention_seconds
            sizes = trial.cache_bytes / 1e6, 1000 * own.step_seconds + attention, attention
            scores = f"{trial.millinats:.3f}", f"{trial.top1:.1%}"
            rows.append((name, *scores, *(f"{size:.2f}" for size in sizes)))
        if own.name != "float32":
            rows.append(
                (f"{own.name} noise", f"{own.millinats:.3f}", f"{own.top1:.1%}", "", "", "")
            )
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        table = "\n".join(
            "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
            for name, *cells in rows
        )
        heading = f"{self.judged:,} predictions in {self.tokens:,} tokens of held-out text"
        return f"{heading}, against the float32 model:\n\n{table}\n\n{self.verdict}"
