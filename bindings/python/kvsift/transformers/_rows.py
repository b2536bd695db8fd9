"""Moves between a model's padded batches and kvsift's ragged rows."""

import torch


class Rows:
    """The real tokens among `[batch, tokens]`; `real` is None if that is all of them."""

    def __init__(self, batch: int, tokens: int, real: torch.Tensor | None) -> None:
        self._shape = (batch, tokens)
        self._real = None if real is None or real.all() else real
        self.counts: list[int] = [tokens] * batch
        if self._real is not None:
            self.counts = self._real.sum(1).tolist()
        self.offsets = [0]
        for count in self.counts:
            self.offsets.append(self.offsets[-1] + count)

    def pack(self, states: torch.Tensor) -> torch.Tensor:
        """[batch, heads, tokens, dim] to [rows, heads, dim]; a view where the layout allows."""
        token_major = states.transpose(1, 2)
        return token_major.flatten(0, 1) if self._real is None else token_major[self._real]

    def unpack(self, rows: torch.Tensor) -> torch.Tensor:
        """[rows, heads, dim] to [batch, tokens, heads, dim], with zeros for padding."""
        shape = (*self._shape, *rows.shape[1:])
        if self._real is None:
            return rows.view(shape)
        padded = rows.new_zeros(shape)
        padded[self._real] = rows
        return padded


def real_up_to(real: torch.Tensor | None, batch: int, positions: int) -> torch.Tensor:
    """`[batch, positions]` bool. Positions past the end of `real` are real."""
    if real is None:
        return torch.ones(batch, positions, dtype=torch.bool, device="cpu")
    return torch.nn.functional.pad(real, (0, positions - real.shape[1]), value=True)


def without(columns: torch.Tensor, real: torch.Tensor | None, span: range) -> torch.Tensor:
    """Takes `[batch, positions]`, and removes a span of each row's real tokens."""
    marks = real_up_to(real, len(columns), columns.shape[1]).to(columns.device)
    rank = marks.cumsum(1) - 1
    return columns[~(marks & (rank >= span.start) & (rank < span.stop))].view(len(columns), -1)
