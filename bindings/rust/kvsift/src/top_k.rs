use crate::call::Call;
use crate::error::check;
use crate::{sys, Context, Result, Tensor, TensorMut};

impl Context {
    /// Finds the k largest of each row of `[rows, columns]` floats, and writes `[rows, k]` integers
    /// and f32 values, largest first. `lengths` is `[rows]` integers: how much of each row counts.
    pub fn top_k(
        &self,
        scores: Tensor<'_>,
        lengths: Option<Tensor<'_>>,
        indices: TensorMut<'_>,
        values: Option<TensorMut<'_>>,
    ) -> Result<()> {
        let call = Call::new();
        let (scores, lengths) = (call.tensor(&scores), call.tensor(&lengths));
        let (indices, values) = (call.tensor(&indices), call.tensor(&values));
        // SAFETY: the views are borrowed, and those written are exclusive.
        unsafe {
            check(sys::kvs_top_k(self.as_ptr(), scores, lengths, indices, values, call.stream()?))
        }
    }
}
