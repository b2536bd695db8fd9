"""Chooses an attention kernel ahead of time, and runs it whole or in parts."""

from typing import Any

from kvsift import _arguments
from kvsift._arrays import borrow_output
from kvsift._call import Call
from kvsift._context import Context, default_context, resolve
from kvsift._device import Device
from kvsift._errors import Code, Error
from kvsift._handle import Handle, create
from kvsift._library import CData, check, lib, new_struct, to_str
from kvsift._options import Options
from kvsift._sparse import parse_budget
from kvsift._tensor import Tensor, empty_on
from kvsift._types import BYTES, Array


class Plan(Handle):
    """A kernel and its limits: a pure function of a device's description and a shape.

    Args:
        q_heads, kv_heads, head_dim, value_dim: The shape of the calls.
        max_batch, max_queries, max_keys: Their most sequences, and most queries and keys in one.
        keys, values: Their types, such as "f16", or the format of sealed pages if there are any.
        window: The calls' window if it is known, since it bounds the keys to split.
        splits, deterministic, naive, hopper, precision: As in attention(), for every run.
        budget: The largest read budget of a run, as in paged_attention(). Runs use it unless they
            give their own, which may be None.
        max_listed: The largest width of a run's `positions`.
        device: What to plan for; by default, the device of `context`.
        context: Where runs that name none go.

    Attributes:
        kernel: Names the kernel.
        workspace_bytes: What a run needs.
        splits: The split-K count for a full batch at the longest lengths.
        max_splits: No run splits further. It does not depend on `max_keys`.
        parts: On a CPU, how many parts begin() makes; otherwise 0.
        waves_per_eu: On an AMD GPU, the kernel's occupancy hint; otherwise 0.
    """

    def __init__(
        self,
        *,
        q_heads: int,
        kv_heads: int,
        head_dim: int,
        max_keys: int,
        max_batch: int = 1,
        max_queries: int = 1,
        value_dim: int | None = None,
        keys: str = "f16",
        values: str | None = None,
        window: int | None = None,
        splits: int | None = None,
        deterministic: bool = False,
        naive: bool = False,
        hopper: bool = False,
        precision: str | None = None,
        budget: int | float | None = None,
        max_listed: int | None = None,
        device: Device | None = None,
        context: Context | None = None,
    ) -> None:
        shape = new_struct("kvs_plan_shape*")
        shape.q_heads = _arguments.integer("q_heads", q_heads, 1)
        shape.kv_heads = _arguments.integer("kv_heads", kv_heads, 1)
        shape.key_dim = _arguments.integer("head_dim", head_dim, 1)
        shape.value_dim = _arguments.positive_option("value_dim", value_dim)
        shape.max_keys = _arguments.integer("max_keys", max_keys, 1)
        shape.max_batch = _arguments.integer("max_batch", max_batch, 1)
        shape.max_queries = _arguments.integer("max_queries", max_queries, 1)
        formats = _arguments.string("keys", keys), _arguments.string_option("values", values)
        shape.keys, shape.values = formats
        rules = Options(
            window=window, splits=splits, deterministic=deterministic, naive=naive, hopper=hopper,
            precision=precision,
        )  # fmt: skip
        shape.window, shape.splits = rules.pointer.window, rules.pointer.splits
        shape.flags, shape.precision = rules.pointer.flags, rules.pointer.precision
        if budget is not None:
            shape.budget_tokens, shape.budget_share = parse_budget("budget", budget)
        shape.max_listed = _arguments.positive_option("max_listed", max_listed)

        self._context = None if context is None else resolve(context)
        if device is not None and not isinstance(device, Device):
            raise _arguments.wrong_type("device", device, "a kvsift.Device or None")
        self.device = device or Device.of(context)
        described, _architecture = self.device._describe()
        self._owned = create(
            "kvs_plan", lib.kvs_plan_create, lib.kvs_plan_destroy, described, shape
        )
        info = new_struct("kvs_plan_info*")
        check(lib.kvs_plan_get_info(self._owned, info))
        self.kernel = to_str(info.kernel)
        self.workspace_bytes: int = info.workspace_bytes
        self.max_batch: int = info.max_batch
        self.max_queries: int = info.max_queries
        self.max_keys: int = info.max_keys
        self.splits: int = info.splits
        self.max_splits: int = info.max_splits
        self.parts: int = info.parts
        self.waves_per_eu: int = info.waves_per_eu
        self._window, self._budget = window, budget

    def new_workspace(self) -> Array:
        """Makes a workspace, which serves any number of runs, one at a time.

        For a GPU it is a GpuArray, though any array of bytes there will do.
        """
        context = self._context or default_context(self.device.type)
        return empty_on(context._location, (self.workspace_bytes,), "uint8").array

    def run(
        self, q: Array, k: Array, v: Array | None, *, workspace: Array | None = None, **options: Any
    ) -> Any:
        """attention(), or with `page_table=` paged_attention(), within the plan's limits.

        `workspace` is at least `[workspace_bytes]` uint8; by default, a new one.
        """
        plan, call = self._pointer(), self._call(q, k, v, options)
        if workspace is None:
            scratch = call.queries.empty((self.workspace_bytes,), "uint8")
        else:
            scratch = borrow_output("workspace", workspace, BYTES)
        outputs = scratch.pointer, call.output.pointer
        check(lib.kvs_plan_run(call.context, plan, *call.inputs, *outputs, call.stream))
        return call.results()

    def begin(self, q: Array, k: Array, v: Array | None, **options: Any) -> "Run":
        """Checks a call as run() does, for CPU threads of your own to carry out.

        The arrays must not change until every part has returned.
        """
        plan, call = self._pointer(), self._call(q, k, v, options)
        # Its own, since it points into the call.
        scratch = call.queries.empty((self.workspace_bytes,), "uint8")
        outputs = scratch.pointer, call.output.pointer
        check(lib.kvs_plan_begin(call.context, plan, *call.inputs, *outputs))
        return Run(plan, self.parts, call, scratch)

    def _call(self, q: Array, k: Array, v: Array | None, options: dict[str, Any]) -> Call:
        options.setdefault("window", self._window)
        if self._budget is not None and options.get("positions") is None:
            options.setdefault("budget", self._budget)
        if options.get("context") is None:
            options["context"] = self._context
        return Call.selecting(q, k, v, **options)

    def __repr__(self) -> str:
        return f"<Plan of {self.kernel}, {self.splits} splits, {self.workspace_bytes:,} bytes>"


class Run:
    """A call that is waiting for its parts. Plan.begin() makes one.

    Attributes:
        parts: How many there are.
    """

    def __init__(self, plan: CData, parts: int, call: Call, workspace: Tensor) -> None:
        self.parts = parts
        self._plan, self._call, self._workspace = plan, call, workspace
        self._pending = set(range(parts))

    def run_part(self, part: int) -> None:
        """Runs a part on the calling thread. Parts go in any order or at once, and never wait."""
        part = _arguments.integer("part", part, 0, self.parts - 1)
        check(lib.kvs_plan_run_part(self._plan, self._workspace.pointer, part))
        self._pending.discard(part)

    def result(self) -> Any:
        """Returns what Plan.run() would, once every part has returned."""
        if pending := sorted(self._pending):
            raise Error(f"the parts {pending} have not finished", Code.FAILED_PRECONDITION)
        return self._call.results()
