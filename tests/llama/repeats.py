"""Operations that a server repeats on one conversation, which must not wear its cache."""

DROPPED = 176  # By all the shifts together, so that one and sixteen leave the same tokens.


def _shift(host, turn, count):
    host.shift(keep=5, drop=DROPPED // count)


def _restore_whole(host, turn, count):
    host.restore(host.save())


def _restore_sequence(host, turn, count):
    host.restore(host.save(0), 0)


def _restore_after_clear(host, turn, count):
    state = host.save(0)
    host.clear()
    host.restore(state, 0)


def _roll_back(host, turn, count):
    length = host.end()
    host.append([10 + turn] * 150, outputs=1)
    host.remove(0, length)


def restore_elsewhere(host, turn, count):
    """Another sequence takes the first few cells, so every page holds other tokens than before."""
    state = host.save(0)
    host.clear()
    host.append([10] * (3 + 2 * turn), sequence=1, outputs=1)
    host.restore(state, 0)


REPEATED = {
    "shifts": _shift,
    "whole restores": _restore_whole,
    "restores of a sequence": _restore_sequence,
    "restores after a clear": _restore_after_clear,
    "rollbacks": _roll_back,
}


def repeat(host, operation, count):
    """Does `operation` to sequence 0, each time with a step that is then taken back."""
    for turn in range(count):
        operation(host, turn, count)
        host.append([10])
        host.remove(0, host.end() - 1)
