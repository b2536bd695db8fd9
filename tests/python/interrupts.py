"""Presses Ctrl-C at each bytecode of a call in turn."""

import _thread
import concurrent.futures
import itertools
import signal
import sys
import threading


def each_interruption(call, files="kvsift"):
    """Runs `call` again and again, and yields each KeyboardInterrupt while its traceback lives.

    Run n gets a real signal at the n-th bytecode in those files, which Python then raises wherever
    it would for a user. It ends with the first run that has fewer bytecodes.
    """
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        for place in itertools.count():
            pressed, raised = _run(call, place, files)
            if not pressed:
                assert place > 0
                return
            assert raised is not None, f"Ctrl-C at bytecode {place} was swallowed"
            yield raised
    finally:
        signal.signal(signal.SIGINT, previous)


def _run(call, place, files):
    left = [place + 1]
    press = itertools.starmap(_thread.interrupt_main, [()])

    def trace(frame, event, _):
        if files not in frame.f_globals.get("__name__", ""):
            return None
        frame.f_trace_opcodes = True
        left[0] -= event == "opcode"
        if left[0]:
            return trace
        sys.settrace(None)
        (_,) = press  # Unlike a call, this does not raise it in here.
        return None

    try:
        sys.settrace(trace)
        try:
            call()
        finally:
            sys.settrace(None)
    except KeyboardInterrupt as raised:
        return True, raised
    return not left[0], None


def in_another_thread(call):
    """Returns what `call` does, or raises if it hangs. Re-entrant locks hide from their owner."""
    result = concurrent.futures.Future()

    def run():
        try:
            result.set_result(call())
        except Exception as failure:
            result.set_exception(failure)

    threading.Thread(target=run, daemon=True).start()
    return result.result(timeout=20)
