use crate::call::{flag, int, Call};
use crate::error::check;
use crate::{sys, Context, Result, Tensor, TensorMut};

/// The highest rank of an adapter.
pub const MAX_RANK: usize = sys::KVS_MAX_RANK as usize;

/// The id of a row that has no adapter.
pub const NO_ADAPTER: i32 = sys::KVS_NO_ADAPTER as i32;

/// A low-rank adapter (LoRA).
#[derive(Clone, Copy, Debug)]
pub struct Adapter<'a> {
    /// `[rank, inputs]` floats.
    pub a: Tensor<'a>,
    /// `[outputs, rank]` floats.
    pub b: Tensor<'a>,
    /// The update is scaled by `alpha / rank`.
    pub alpha: f64,
}

impl Context {
    /// Computes `y = A x`, for `[outputs, inputs]` floats and an `[inputs]` or `[rows, inputs]` x.
    pub fn gemv(&self, a: Tensor<'_>, x: Tensor<'_>, y: TensorMut<'_>) -> Result<()> {
        self.multiply(a, x, false, y)
    }

    /// Likewise, `y += A x`.
    pub fn gemv_accumulate(&self, a: Tensor<'_>, x: Tensor<'_>, y: TensorMut<'_>) -> Result<()> {
        self.multiply(a, x, true, y)
    }

    fn multiply(&self, a: Tensor<'_>, x: Tensor<'_>, adds: bool, y: TensorMut<'_>) -> Result<()> {
        let call = Call::new();
        let [a, x, y] = [call.tensor(&a), call.tensor(&x), call.tensor(&y)];
        let flags = flag(adds, sys::KVS_GEMV_ACCUMULATE);
        // SAFETY: the views are borrowed, and the one written is exclusive.
        unsafe { check(sys::kvs_gemv(self.as_ptr(), a, x, flags, y, call.stream()?)) }
    }

    /// Computes `y += (alpha / rank) B (A x)` for each row of `x`. `ids` is `[rows]` integers that
    /// each choose an adapter or [`NO_ADAPTER`]; with one adapter it may be left out.
    pub fn lora(
        &self,
        adapters: &[Adapter<'_>],
        ids: Option<Tensor<'_>>,
        x: Tensor<'_>,
        y: TensorMut<'_>,
    ) -> Result<()> {
        let call = Call::new();
        let raw = call.list(adapters, |adapter| {
            call.put(sys::kvs_adapter {
                a: call.tensor(&adapter.a),
                b: call.tensor(&adapter.b),
                alpha: adapter.alpha,
                ..Default::default()
            })
        });
        let [ids, x, y] = [call.tensor(&ids), call.tensor(&x), call.tensor(&y)];
        // SAFETY: the views are borrowed, and the one written is exclusive.
        unsafe {
            check(sys::kvs_lora(self.as_ptr(), raw, int(adapters.len()), ids, x, y, call.stream()?))
        }
    }
}
