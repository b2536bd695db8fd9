"""What programs do to llama.cpp's cache. Tests run these on tiny models, the benchmark on SmolLM2.

Lengths are uneven on purpose: edits begin and end inside pages of 64 cells.
"""

import collections
import tempfile
from pathlib import Path

import numpy as np

from tests.llama.driver import ON_DEVICE

SEQUENCES, CELLS = 4, 1024  # A sequence's cells.
ALL = range(SEQUENCES)


class Script:
    """Feeds a host from a text, each sequence from its own part, and keeps the logits.

    `outputs` limits the rows that are kept of each batch.
    """

    def __init__(self, host, text, outputs=None):
        self.host, self._text, self._outputs = host, np.asarray(text), outputs
        self._read = collections.Counter()
        self._rows = []

    @property
    def logits(self):
        return np.concatenate(self._rows)

    def _token(self, sequence):
        self._read[sequence] += 1
        start = sequence * len(self._text) // SEQUENCES
        return self._text[(start + self._read[sequence] - 1) % len(self._text)]

    def batch(self, owners):
        """Decodes one token at the end of each owner: a sequence, or a tuple that end alike."""
        ends = [self.host.end(sequence) for sequence in range(self.host.sequences)]
        tokens, positions = [], []
        for owner in owners:
            sequences = owner if isinstance(owner, tuple) else (owner,)
            tokens.append(self._token(sequences[0]))
            positions.append(ends[sequences[0]])
            for sequence in sequences:
                ends[sequence] += 1
        outputs = min(len(tokens), self._outputs or len(tokens))
        self._rows.append(self.host.decode(tokens, positions, owners, outputs))

    def prompt(self, count, sequence=0):
        self.batch([sequence] * count)

    def steps(self, count, sequences=(0,)):
        for _ in range(count):
            self.batch(list(sequences))

    def interleave(self, count, sequences=ALL):
        """Fills a unified cache's cells as `count` steps would, in one batch."""
        self.batch(list(sequences) * count)


def prompt_then_decode(script):
    for count in (1, 62, 3, 190, 129, 7, 170):
        script.prompt(count)
    script.steps(20)


def interleaved(script):
    script.steps(20, ALL)
    script.interleave(170)
    script.steps(6, ALL)
    script.steps(3, (3, 1))
    script.prompt(30, 2)


def mixed_batches(script):
    """As a server's: some slots decode while others take their prompts."""
    script.prompt(200)
    script.batch([0, *[1] * 150])
    script.batch([0, 1, *[2] * 70, *[3] * 33])
    script.batch([0, 1, 3, *[2] * 100])
    script.batch([1] * 5 + [3] * 5)
    script.steps(4, ALL)


def remove_tail(script):
    script.prompt(400)
    for length, more in ((330, 5), (256, 70), (100, 200), (299, 1)):
        script.host.remove(0, length)
        script.prompt(more)
        script.steps(2)


def remove_middle(script):
    script.prompt(450)
    for start, stop in ((70, 75), (128, 192), (230, 370), (0, 3)):
        script.host.remove(0, start, stop)
        script.steps(2)
    script.prompt(150, 1)
    script.prompt(100)
    script.steps(3, (0, 1))


def remove_whole(script):
    """A new request takes an ended one's cells, between those of one that goes on."""
    script.interleave(190, (0, 1))
    script.host.remove(0)
    script.steps(2, (1,))
    script.prompt(230)
    script.steps(3, (0, 1))


def clear(script):
    for data, count in ((True, 300), (False, 210)):
        script.prompt(count)
        script.host.clear(data)
    script.prompt(150)
    script.steps(4)


def copy(script):
    """Forks a prompt, onto an empty sequence and over a full one. The source then changes."""
    script.prompt(170, 2)
    script.prompt(290)
    script.host.copy(0, 1)
    script.host.remove(2)
    script.host.copy(0, 2)
    script.steps(3, (0, 1, 2))
    script.host.remove(0)
    script.prompt(140)
    script.prompt(50, 1)
    script.steps(3, (0, 1, 2))


def keep(script):
    script.interleave(210, (0, 1, 2))
    script.host.keep(1)
    for other in (0, 2):  # Sequences in other streams are left alone by seq_keep.
        script.host.remove(other)
    script.steps(2, (1,))
    script.prompt(140)
    script.steps(3, (0, 1))


def shift(script):
    script.prompt(450)
    script.host.shift(keep=5, drop=150)
    script.steps(3)
    script.prompt(170)
    script.steps(3)


def shift_16_times(script):
    script.prompt(330)
    for turn in range(16):
        script.host.shift(keep=4 + 9 * (turn % 3), drop=19)
        script.prompt(18)
        script.steps(1)


def shift_each_step(script):
    """As StreamingLLM does: each token takes the cell of the oldest one after the first four."""
    script.prompt(200)
    for _ in range(70):
        script.host.shift(keep=4, drop=1)
        script.steps(1)


def shift_one_of_several(script):
    script.interleave(160, (0, 1, 2))
    script.host.shift(keep=3, drop=50, sequence=1)
    script.steps(3, (0, 1, 2))
    script.host.shift(keep=10, drop=21, sequence=2)
    script.host.move(0, 100, -1, 300)
    script.interleave(30, (0, 1, 2))
    script.steps(2, (0, 1, 2))


def shift_then_copy(script):
    """Copies a sequence while its shift is pending, and again after it."""
    script.prompt(330)
    script.host.shift(keep=5, drop=70)
    script.host.copy(0, 1)
    script.steps(2, (0, 1))
    script.host.copy(0, 2)
    script.steps(3, (0, 1, 2))


def shift_then_save(script):
    script.prompt(400)
    script.host.shift(keep=5, drop=100)
    script.steps(1)
    script.host.restore(script.host.save(0), 1)
    script.steps(3, (0, 1))
    script.host.restore(script.host.save())
    script.host.shift(keep=9, drop=40, sequence=1)
    script.steps(3, (0, 1))


def divide(script):
    """As Self-Extend does. Every cell of a page moves by its own distance."""
    script.prompt(400)
    script.host.divide(0, 0, 256, 4)
    script.host.move(0, 256, -1, -192)
    script.steps(3)
    script.prompt(80)


def whole_state(script):
    script.interleave(170, (0, 2))
    script.host.remove(0, 160)
    state = script.host.save()
    script.prompt(100, 1)
    script.host.restore(state)
    script.steps(3, (0, 2))
    script.prompt(70)


def sequence_state(script):
    """Into the same cells, and then into others, as a server's prompt cache does."""
    script.prompt(300)
    state = script.host.save(0)
    script.steps(3)
    script.host.restore(state, 0)
    script.steps(3)
    script.host.remove(0)
    script.interleave(75, (1, 2))
    script.host.remove(2)
    script.host.restore(state, 3)
    script.steps(3, (1, 3))


def interleaved_state(script):
    """Four sequences come back cell by cell, and no mask tells them apart until the next step."""
    script.interleave(260)
    script.host.restore(script.host.save())
    script.steps(3, ALL)
    script.prompt(20, 2)


def state_on_device(script):
    """A checkpoint whose keys and values llama.cpp keeps in a buffer of the device's."""
    script.interleave(210, (0, 1))
    state = script.host.save(1, ON_DEVICE)
    script.prompt(30, 1)
    script.host.restore(state, 1, ON_DEVICE)
    script.steps(3, (0, 1))


def state_files(script):
    with tempfile.TemporaryDirectory() as folder:
        whole, one = Path(folder, "whole"), Path(folder, "one")
        script.interleave(170, (0, 1))
        script.host.save_file(whole)
        script.host.save_file(one, 1)
        script.prompt(60)
        script.host.restore_file(whole)
        script.steps(3, (0, 1))
        script.host.restore_file(one, 2)
        script.steps(3, (0, 1, 2))


def drafts(script):
    """Speculative decoding. The cut goes back and forth over the end of a page."""
    script.prompt(300)
    for drafted, accepted in [(24, 3), (8, 8), (16, 1), (9, 5), (5, 0), (90, 2), (8, 7)] * 2:
        length = script.host.end()
        script.prompt(drafted)
        script.host.remove(0, length + accepted)
    script.steps(2)


def draft_tree(script):
    """Three branches of drafts share a trunk, in one batch, and one is kept. Unified only."""
    script.prompt(290)
    for winner in (1, 2, 0, 2, 1, 1):
        script.host.copy(0, 1)
        script.host.copy(0, 2)
        script.batch([(0, 1, 2)] * 2 + [(0, 1), 2] * 2 + [0, 1, 2] * 3)
        script.host.keep(winner)
        script.host.copy(winner, 0)
        script.host.keep(0)
    script.steps(2)


def idle_sequence(script):
    """No mask shows sequence 1 while three requests come and go."""
    script.prompt(210, 1)
    for count in (200, 90, 150):
        script.prompt(count)
        script.steps(8)
        script.host.remove(0)
    script.steps(3, (1,))
    script.prompt(20, 1)


SHIFTS = (
    shift, shift_16_times, shift_each_step, shift_one_of_several, shift_then_copy, shift_then_save,
    divide,
)  # fmt: skip
SCENARIOS = (
    prompt_then_decode, interleaved, mixed_batches, remove_tail, remove_middle, remove_whole, clear,
    copy, keep, *SHIFTS, whole_state, sequence_state, interleaved_state, state_on_device,
    state_files, drafts, draft_tree, idle_sequence,
)  # fmt: skip
