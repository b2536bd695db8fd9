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
        self._has_begun, self._is_in_prompt, self._prompt = False, True, ids
        settings, mask = given.get("generation_config"), given.get("attention_mask")
        # generate() drops a mask of all ones. A longer one says that the ids are only the new ones.
        width = getattr(settings, "_mask_length", ids.shape[1]) if mask is None else mask.shape[1]
        embeddings = given.get("inputs_embeds")
        self._is_whole = ids.ndim == 2 and width == ids.shape[1] and embeddings is None
        self._real = None if mask is None else mask.bool().cpu()
        self._is_text = self._ids_say_all(given)
        cache._refuse_lost_keys()
        if cache._shift_at is not None:
            if cache._has_padding and self._real is not None and not self._real.all():
                raise unsupported("shift_at in a cache that has stored a batch's padding")
            cache._find_turns(model)  # So that a refusal costs no tokens.
        if self._is_whole:
            ids = ids.cpu().masked_fill(~real_up_to(self._real, len(ids), ids.shape[1]), -1)
            self._reuse(ids, is_chunked=getattr(settings, "prefill_chunk_size", None) is not None)
        elif cache._skipped:
            raise unsupported("going on after generate() has shifted, without the whole text")
        if self._is_whole or embeddings is not None:
            length = (ids if embeddings is None else embeddings).shape[1] - cache._skipped
            if length <= cache._length > 0:
                raise Error(
                    f"the cache holds {cache._length} tokens, so the text must have more than "
                    f"that, but has {length}; use crop() or reset()"
                )
        # A model that is given no positions counts the padding among them.
        counts_padding = given.get("position_ids") is None and bool((ids < 0).any())
        known = 0 if cache._ids is None else cache._ids.shape[1]
        cache._is_private |= not self._is_whole or counts_padding or cache._length > known
        self._note_inputs()
        if cache._prefix_bytes and not cache._is_private:
            self._find_prefix(ids)

    def _note_inputs(self) -> None:
        self.cache._has_other_inputs |= not self._is_text
        self.cache._is_private |= not self._is_text

    def _ids_say_all(self, given: dict[str, Any]) -> bool:
        """Whether no image or the like bears on the keys, and the positions are the usual ones."""
        for name, value in given.items():
            parts = value if isinstance(value, (list, tuple)) else [value]
            is_input = any(isinstance(part, (torch.Tensor, dict)) and len(part) for part in parts)
            if is_input and name not in _TEXT_INPUTS:
                return False
        if _identity.has_adapters_by_row(self.model):
            return False
        positions = given.get("position_ids")
        if positions is None or not self._is_whole:
            return True
        real = real_up_to(self._real, 1, self._prompt.shape[1])
        if positions.shape[-1] != real.shape[1]:
            return False
        return bool(((positions.cpu() == real.cumsum(1) - 1) | ~real).all())

    def _reuse(self, ids: torch.Tensor, is_chunked: bool) -> None:
        """Tokens whose ids the cache does not know are trusted, as a stock cache's are."""
        cache = self.cache
        if self.model.config.model_type in STATE_IN_MODEL:
            cache.reset()  # The state is that of whatever text the model saw last.
        if self._can_start_again() and (cache._fault is not None or self._has_other_weights()):
            cache.reset()
        known, length = cache._ids, cache._length
        if known is None and length == ids.shape[1] and self._can_start_again():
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
            own_row = number * len(known) // len(ids)
            rows.append(own_row if matches[own_row] == matches.max() else int(matches.argmax()))
            kept = min(kept, length if matches.max() == width else int(matches.max()))
        if skipped and (not goes_on or min(cache._storage.counts(kept)) <= skipped.start):
            kept = 0
        self._keep(kept)
        if rows != list(range(len(known))):
            cache.batch_select_indices(torch.tensor(rows))

    def _can_start_again(self) -> bool:
        """The call may lack an earlier image, or have positions that count on the cache."""
        cache = self.cache
        return not cache._length or (self._is_text and not cache._has_other_inputs)

    def _has_other_weights(self) -> bool:
        """Whether generate() has filled the cache with others than the model now has."""
        cache = self.cache
        if cache._ids is None or cache._is_unchecked:  # A loaded cache refuses them itself.
            return False
        decoder: Any = cache._model and cache._model()
        is_same = decoder is not None and decoder in self.model.modules()
        return not is_same or _identity.fingerprint(decoder) != cache._weights

    def _keep(self, positions: int) -> None:
        """Keeps none, if the model cannot go on from there."""
        cache = self.cache
        if positions == cache._length:
            return
        # Equal ids may stand for another image, so only a reply can be cut from such a cache.
        least = 1 if self._can_start_again() else max(cache._prompt_end, 1)
        can_cut = not cache._blank_states and not depends_on_length(self.model.config)
        if positions >= least and can_cut:
            with _unless_freed():
                cache.crop(positions)
                return
        if not self._can_start_again():
            raise Error(
                f"the cache holds {cache._length} tokens, and the prompt goes on from only "
                f"{positions}. The rest cannot be computed again from ids, since images, "
                "embeddings, positions or adapter_names bear on them; use crop() or reset()",
                Code.FAILED_PRECONDITION,
            )
        cache.reset()

    def _find_prefix(self, ids: torch.Tensor) -> None:
        cache, storage = self.cache, self.cache._storage
        cache._published_by = weights = _identity.fingerprint(self.model)
        if storage.device is None:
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
        is_whole = self._is_whole and ids.shape[1] >= self._prompt.shape[1]
        if self.cache.is_initialized and not is_whole:
            raise unsupported("a model that starts again when it is given only part of the text")
        self.cache.reset()
        self._note_inputs()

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
            new = changes["next_sequence_length"] = ids.shape[1] - cache._skipped - cache._length
        if is_chunk and self._is_in_prompt:
            ids = self._prompt[:, : cache._length + cache._skipped + new]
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
        if self._is_in_prompt:
            cache._prompt_end = cache._length + new
        if self._is_whole and is_whole:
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

    def fail(self) -> None:
        """Marks a cache in which a forward pass may have changed only some layers."""
        cache = self.cache
        cache._unattended = None
        lengths = {cache.layers[number].length for number in cache._storage.layers}
        if len(lengths) > 1 or cache._blank_states:
            cache._stop_part_way()

    def stop(self) -> None:
        """Keeps the ids of only the tokens that were stored, in memory that the caller lacks."""
        cache, ids = self.cache, self.cache._ids
        if ids is not None and self._is_whole and ids.shape[1] < cache._length:
            # The model has added tokens of its own, as prompt tuning does.
            cache._has_other_inputs = cache._is_private = True
        cache._ids = ids[:, : cache._length].clone() if ids is not None and cache._length else None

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
