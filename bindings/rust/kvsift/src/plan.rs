use crate::call::{flag, int, read_text, Call};
use crate::error::check;
use crate::handle::{raw_access, Handle};
use crate::{
    sys, AttendOptions, Budget, Context, DeviceInfo, Keys, Precision, QueryRows, Result, TensorMut,
};

/// The calls that a plan is for.
#[derive(Clone, Copy, Debug, Default)]
pub struct PlanShape<'a> {
    /// The most sequences.
    pub max_batch: usize,
    /// The most queries in a sequence; 1 by default.
    pub max_queries: usize,
    /// The most keys in a sequence.
    pub max_keys: usize,
    /// A multiple of `kv_heads`.
    pub q_heads: usize,
    /// 1 to 1,024.
    pub kv_heads: usize,
    /// 1 to 1,024.
    pub key_dim: usize,
    /// Likewise; `key_dim` by default.
    pub value_dim: usize,
    /// The keys' type, such as "f16", or the format of sealed pages if there are any.
    pub keys: &'a str,
    /// Likewise; as `keys` by default.
    pub values: Option<&'a str>,
    /// If known, the calls' window.
    pub window: usize,
    /// As in [`AttendOptions`], for every run.
    pub splits: usize,
    /// As in [`AttendOptions`], for every run.
    pub deterministic: bool,
    /// As in [`AttendOptions`], for every run.
    pub naive: bool,
    /// As in [`AttendOptions`], for every run.
    pub hopper: bool,
    /// As in [`AttendOptions`], for every run.
    pub precision: Precision,
    /// For runs with [`AttendOptions::sparse`], their largest read budget.
    pub budget: Option<Budget>,
    /// For runs with [`Keys::positions`], their largest width.
    pub max_listed: usize,
}

/// What [`Plan::info`] reports.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct PlanInfo {
    /// The kernel that was chosen.
    pub kernel: String,
    /// What a run needs.
    pub workspace_bytes: usize,
    /// As planned.
    pub max_batch: usize,
    /// As planned.
    pub max_queries: usize,
    /// As planned.
    pub max_keys: usize,
    /// The split-K count for a full batch at the longest lengths.
    pub splits: usize,
    /// No run splits further.
    pub max_splits: usize,
    /// On a CPU, how many parts a [`Run`] has; otherwise 0.
    pub parts: usize,
    /// On an AMD GPU, the kernel's occupancy hint; otherwise 0.
    pub waves_per_eu: usize,
}

/// A kernel and its limits, chosen ahead of time.
#[derive(Debug)]
pub struct Plan(Handle<sys::kvs_plan>);
raw_access!(Plan, kvs_plan);

impl Plan {
    /// Makes a plan.
    pub fn new(device: &DeviceInfo, shape: PlanShape<'_>) -> Result<Self> {
        let call = Call::new();
        let (budget_tokens, budget_share) = shape.budget.map_or((0, 0.0), Budget::raw);
        let device = device.raw(&call)?;
        let raw = sys::kvs_plan_shape {
            max_batch: int(shape.max_batch),
            max_queries: int(shape.max_queries),
            max_keys: int(shape.max_keys),
            q_heads: int(shape.q_heads),
            kv_heads: int(shape.kv_heads),
            key_dim: int(shape.key_dim),
            value_dim: int(shape.value_dim),
            keys: call.text("keys", shape.keys)?,
            values: call.text("values", shape.values)?,
            window: int(shape.window),
            splits: int(shape.splits),
            precision: shape.precision as i64,
            budget_tokens,
            budget_share,
            max_listed: int(shape.max_listed),
            flags: flag(shape.deterministic, sys::KVS_ATTEND_DETERMINISTIC)
                | flag(shape.naive, sys::KVS_ATTEND_NAIVE)
                | flag(shape.hopper, sys::KVS_ATTEND_HOPPER),
            ..Default::default()
        };
        // SAFETY: the arguments outlive the call.
        unsafe {
            Handle::create(&None, sys::kvs_plan_destroy, |made| {
                sys::kvs_plan_create(device, &raw, made)
            })
        }
        .map(Self)
    }

    /// Describes the plan.
    pub fn info(&self) -> Result<PlanInfo> {
        // SAFETY: the function fills the struct.
        let raw = unsafe { self.0.ask(sys::kvs_plan_get_info) }?;
        Ok(PlanInfo {
            // SAFETY: the text lives as long as the plan.
            kernel: unsafe { read_text(raw.kernel) },
            workspace_bytes: raw.workspace_bytes as usize,
            max_batch: raw.max_batch as usize,
            max_queries: raw.max_queries as usize,
            max_keys: raw.max_keys as usize,
            splits: raw.splits as usize,
            max_splits: raw.max_splits as usize,
            parts: raw.parts as usize,
            waves_per_eu: raw.waves_per_eu as usize,
        })
    }

    /// [`Context::attention`] within the plan's limits, without allocating. `workspace` is at least
    /// `[workspace_bytes]` bytes.
    pub fn run<'a>(
        &self,
        context: &Context,
        queries: impl Into<QueryRows<'a>>,
        keys: &Keys<'_>,
        options: AttendOptions<'_>,
        workspace: TensorMut<'_>,
        output: TensorMut<'_>,
    ) -> Result<()> {
        let (call, rows) = (Call::new(), queries.into());
        // SAFETY: the views are borrowed, and those written are exclusive.
        unsafe {
            check(sys::kvs_plan_run(
                context.as_ptr(),
                self.as_ptr(),
                call.tensor(&rows.queries),
                call.tensor(&rows.offsets),
                keys.raw(&call),
                options.raw(&call, None)?,
                call.tensor(&workspace),
                call.tensor(&output),
                call.stream()?,
            ))
        }
    }

    /// Checks the arguments of [`run`](Self::run), and leaves the work to the caller's threads.
    pub fn begin<'a>(
        &'a self,
        context: &'a Context,
        queries: impl Into<QueryRows<'a>>,
        keys: &Keys<'a>,
        options: AttendOptions<'a>,
        workspace: TensorMut<'a>,
        output: TensorMut<'a>,
    ) -> Result<Run<'a>> {
        let (call, rows) = (Call::new(), queries.into());
        // SAFETY: the workspace records pointers to the data, all of which the run borrows.
        unsafe {
            check(sys::kvs_plan_begin(
                context.as_ptr(),
                self.as_ptr(),
                call.tensor(&rows.queries),
                call.tensor(&rows.offsets),
                keys.raw(&call),
                options.raw(&call, None)?,
                call.tensor(&workspace),
                call.tensor(&output),
            ))
        }?;
        Ok(Run { plan: self, workspace })
    }
}

/// A call that has been begun, and borrows all its arguments. The output is whole once each of the
/// plan's [`parts`](PlanInfo::parts) has been run. Until then, nothing else can touch it:
///
/// ```compile_fail,E0505
/// # use kvsift::*;
/// fn misuse(plan: &Plan, context: &Context, keys: &Keys, workspace: TensorMut) -> Result<()> {
///     let mut memory = vec![0.0_f32; 64];
///     let output = TensorMut::new(&mut memory, &[1, 1, 64])?;
///     let run = plan.begin(context, keys.keys, keys, Default::default(), workspace, output)?;
///     drop(memory);
///     run.run_part(0)
/// }
/// ```
#[derive(Debug)]
#[must_use = "nothing is computed until the parts are run"]
pub struct Run<'a> {
    plan: &'a Plan,
    workspace: TensorMut<'a>,
}

impl Run<'_> {
    /// Runs one part on the calling thread. Parts run in any order or at once.
    pub fn run_part(&self, part: usize) -> Result<()> {
        let call = Call::new();
        let workspace = call.tensor(&self.workspace);
        // SAFETY: only parts touch the workspace, and C refuses one that has been run.
        unsafe { check(sys::kvs_plan_run_part(self.plan.as_ptr(), workspace, int(part))) }
    }
}
