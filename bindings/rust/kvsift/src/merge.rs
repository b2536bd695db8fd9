use crate::call::Call;
use crate::error::check;
use crate::{sys, Context, Result, Tensor, TensorMut};

impl Context {
    /// Merges attention over separate sets of keys. `outputs` is `[parts, rows, heads, dim]` floats
    /// and `lses` is `[parts, rows, heads]` f32; the results lack the first axis.
    pub fn merge_states(
        &self,
        outputs: Tensor<'_>,
        lses: Tensor<'_>,
        output: TensorMut<'_>,
        lse: Option<TensorMut<'_>>,
    ) -> Result<()> {
        let call = Call::new();
        let (outputs, lses) = (call.tensor(&outputs), call.tensor(&lses));
        let (output, lse) = (call.tensor(&output), call.tensor(&lse));
        // SAFETY: the views are borrowed, and those written are exclusive.
        unsafe {
            check(sys::kvs_merge_states(self.as_ptr(), outputs, lses, output, lse, call.stream()?))
        }
    }
}
