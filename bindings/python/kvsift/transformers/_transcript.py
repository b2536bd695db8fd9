"""Keeps a cache in step with the text of one generate() call: reuses prefixes, and shifts."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from kvsift import Code, Error
from kvsift.transformers import _identity
from kvsift.transformers._cache import PAGE_TOKENS, Cache, whole_pages
from kvsift.transformers._layers import STATE_IN_MODEL
from kvsift.transformers._opaque import unsupported
from kvsift.transformers._rope import depends_on_length
from kvsift.transformers._rows import real_up_to, without

_TEXT_INPUTS = ("attention_mask", "position_ids", "inputs_tensor")


class Transcript:
    """Making one leaves in the cache only tokens that the prompt starts with.

    Args:
        ids: `[rows, positions]`, with a row for each beam.
        given: The decoding method's other arguments.
    """

    def __init__(self, model: Any, cache: Cache, ids: torch.Tensor, given: dict[str, Any]) -> None:
        self.model, self.cache = model, cache
        self._has_begun, self._is_in_prompt, self._prompt_length = False, True, ids.shape[1]
        settings, mask = given.get("generation_config"), given.get("attention_mask")
        # generate() drops a mask of all ones. A longer one says that the ids are only the new ones.
        width = getattr(settings, "_mask_length", ids.shape[1]) if mask is None else mask.shape[1]
        self._is_whole = (
            ids.ndim == 2 and width == ids.shape[1] and given.get("inputs_embeds") is None
        )
        self._real = None if mask is None else mask.bool().cpu()
        self._is_text = self._is_whole and self._ids_say_all(given)
        if cache._shift_at is not None:
            if cache._has_padding and self._real is not None and not self._real.all():
                raise unsupported("shift_at in a cache that has stored a batch's padding")
            cache._find_turns(model)  # So that a refusal costs no tokens.
        if self._is_whole and model.config.model_type in STATE_IN_MODEL:
            cache.reset()  # The state is that of whatever text the model saw last.
        if not self._is_text:
            cache._ids, cache._is_private = None, True
            if cache._skipped and not self._is_whole:
                raise unsupported("going on after generate() has shifted, without the whole text")
            return
        ids = ids.cpu().masked_fill(~real_up_to(self._real, len(ids), ids.shape[1]), -1)
        self._reuse(ids, is_chunked=getattr(settings, "prefill_chunk_size", None) is not None)
        cache._is_private |= cache._length > (0 if cache._ids is None else cache._ids.shape[1])
        if cache._prefix_bytes:
            self._find_prefix(ids)

    def _ids_say_all(self, given: dict[str, Any]) -> bool:
        """Whether no image or the like bears on the keys, and the positions are the usual ones."""
        for name, value in given.items():
            parts = value if isinstance(value, (list, tuple)) else [value]
            is_input = any(isinstance(part, (torch.Tensor, dict)) and len(part) for part in parts)
            if is_input and name not in _TEXT_INPUTS:
                return False
        positions = given.get("position_ids")
        if positions is None:
            return True
        real = real_up_to(self._real, 1, self._prompt_length)
        if positions.shape[-1] != self._prompt_length:
            return False
        return bool(((positions.cpu() == real.cumsum(1) - 1) | ~real).all())

    def _reuse(self, ids: torch.Tensor, is_chunked: bool) -> None:
        """Tokens whose ids the cache does not know are trusted, as a stock cache's are."""
        cache, known = self.cache, self.cache._ids
        length = cache._length
        if known is None and length == ids.shape[1]:
            self._keep(length - 1)
        if known is None or not length:
            return
        real = ids >= 0
        skipped = range(cache._shift_keep, cache._shift_keep + cache._skipped)
        goes_on = int(real.sum(1).min()) > skipped.stop and not is_chunked
        if skipped and goes_on:
            ids = without(ids, real, skipped)
        width = min(known.shape[1], ids.shape[1])
        known = known[:, :width].cpu()
        rows, kept = [], ids.shape[1] - 1  # The last token is needed for its logits.
        for number, own in enumerate(ids[:, :width]):
            matches = (known == own).cumprod(1).sum(1)
            own_row = number % len(known)
            rows.append(own_row if matches[own_row] == matches.max() else int(matches.argmax()))
            kept = min(kept, length if matches.max() == width else int(matches.max()))
        if skipped and (not goes_on or min(cache._storage.counts(kept)) <= skipped.start):
            kept = 0
        self._keep(kept)
        if rows != list(range(len(known))):
            cache.batch_select_indices(torch.tensor(rows))

    def _keep(self, positions: int) -> None:
        """Keeps none, if the model cannot go on from there."""
        cache = self.cache
        if positions == cache._length:
            return
        if positions and not cache._blank_states and not depends_on_length(self.model.config):
            with _unless_freed():
                cache.crop(positions)
                return
        cache.reset()

    def _find_prefix(self, ids: torch.Tensor) -> None:
        cache, storage = self.cache, self.cache._storage
        weights = _identity.fingerprint(self.model)
        if weights != cache._published_by:
            if cache._published_by is not None:
                cache.reset()
            cache._published_by = weights
        if storage.device is None or cache._is_private:
            return
        real = ids[:, :-1] >= 0
        rows = [own[shown].tolist() for own, shown in zip(ids[:, :-1], real, strict=True)]
        found = [storage.pool.find_prefix(row, model=weights) for row in rows]
        lengths = torch.tensor([row.length() for row in found])
        # Every row goes on from one position: the first at which one of them lacks a token.
        kept = int((real.cumsum(1) <= lengths[:, None]).sum(1).min())
        if kept <= cache._length or not lengths.any():
            return
        with _unless_freed():
            for row, count in zip(found, real[:, :kept].sum(1).tolist(), strict=True):
                row.truncate(count)
            cache.reset()
            storage.replace(found, None if real.all() else real[:, :kept])
            cache._model, cache._ids = None, ids[:, :kept]
            for number in cache._seen:
                cache.layers[number].length = kept

    def restart(self, ids: torch.Tensor) -> None:
        """Empties the cache, for a model that computes every token again."""
        if self.cache.is_initialized and (not self._is_whole or ids.shape[1] < self._prompt_length):
            raise unsupported("a model that starts again when it is given only part of the text")
        self.cache.reset()
        self.cache._is_private = not self._is_text

    def before_step(self, ids: torch.Tensor, given: dict[str, Any]) -> dict[str, Any]:
        """Returns what to change among the arguments of prepare_inputs_for_generation()."""
        cache = self.cache
        changes: dict[str, Any] = {}
        is_first, self._has_begun = not self._has_begun, True
        if self._is_in_prompt and not given.get("is_first_iteration"):
            self._is_in_prompt = False
            self.publish()  # Before any window moves past the prompt's end.
        new = given.get("next_sequence_length") or ids.shape[1]
        is_chunk = "next_sequence_length" not in given
        if is_first and self._is_whole and not is_chunk and cache.is_initialized:
            new = ids.shape[1] - cache._skipped - cache._length
            if new <= 0:
                raise Error(
                    f"the cache holds {cache._length} tokens, so the text must have more than "
                    f"that, but has {ids.shape[1]}; use crop() or reset()"
                )
            changes["next_sequence_length"] = new
        if cache._shift_at is not None and cache._length + new > cache._shift_at:
            self._make_room(new, cache._shift_at)
        is_whole = ids.shape[1] == cache._length + cache._skipped + new
        mask = given.get("attention_mask")
        if cache._skipped:
            skipped = range(cache._shift_keep, cache._shift_keep + cache._skipped)
            ids = without(ids, self._real, skipped) if is_whole else ids
            if mask is not None:
                changes["attention_mask"] = mask = without(mask, self._real, skipped)
            if (positions := given.get("position_ids")) is not None:
                changes["position_ids"] = positions - len(skipped)
        if self._is_text and is_whole:
            cache._ids = ids if mask is None else ids.masked_fill(mask.to(ids.device) == 0, -1)
        return changes

    def _make_room(self, new: int, limit: int) -> None:
        cache, keep, skipped = self.cache, self.cache._shift_keep, self.cache._skipped
        spare = min(cache._storage.counts(cache._length), default=0) - keep
        needed = whole_pages(cache._length + new - limit)
        drop = max(needed, spare // 2 // PAGE_TOKENS * PAGE_TOKENS)
        if drop > spare:
            raise Error(
                f"{new} more tokens do not fit within shift_at={limit}, since a row has only "
                f"{max(spare, 0)} to drop; give a long prompt in parts, with prefill_chunk_size"
            )
        cache._skipped = skipped + cache.shift(keep, drop, model=self.model)

    def stop(self) -> None:
        """Keeps the ids of only the tokens that were stored, in memory that the caller lacks."""
        cache = self.cache
        if cache._ids is not None:
            cache._ids = cache._ids[:, : cache._length].clone() if cache._length else None

    def publish(self) -> None:
        cache, storage = self.cache, self.cache._storage
        if not cache._prefix_bytes or cache._ids is None or cache._is_private:
            return
        ids = cache._ids[:, : cache._length].cpu()
        for row, own in zip(storage.sequences, ids, strict=True):
            if row.length() == (own >= 0).sum():  # Otherwise it holds padding, or unknown tokens.
                row.fork().publish(own[own >= 0].tolist(), model=cache._published_by or "")
        if (excess := storage.pool.prefix_usage.bytes_evictable - cache._prefix_bytes) > 0:
            storage.pool.evict_prefixes(excess)


@contextlib.contextmanager
def _unless_freed() -> Iterator[None]:
    """Leaves the block if a window has freed tokens that a cut would need."""
    try:
        yield
    except Error as failure:
        if failure.code is not Code.FAILED_PRECONDITION:
            raise
