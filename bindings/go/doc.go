// Package kvsift is attention over paged, compressed KV caches.
//
// Make a [Context], then a [Cache], then a [Sequence] for each request, and call [Sequence.Attend]
// or [Batch.Attend] for each layer of each step. Engines that own their pages call
// [Context.Attention] or run a [Plan].
//
//   - A [Tensor] is a view of a slice, and is checked against it. The zero Tensor stands for none.
//   - On a GPU, tensors are views of a [Buffer], and a call goes to their [Stream].
//   - "Floats" means float32, [F16] or [BF16], and "integers" means int32 or int64.
//   - In options zero means the default, and nil means every default.
//   - Close frees a handle, and what was made from it keeps working. Closing twice is harmless, a
//     call in flight finishes first, and any later call fails with [ErrClosed]. The garbage
//     collector closes what is forgotten, but it does not know how much memory that holds.
//   - Goroutines may share any handle. A call that would use a sequence while another changes it
//     fails with [FailedPrecondition].
//   - A call that fails changes no cache.
//   - A call whose tensors are on different streams is refused; see [Buffer.MoveTo].
//   - Slices are pinned for a call and never copied. A [Run], and a [File] in memory, keep theirs
//     until they are closed.
//   - A panic in a callback does not cross C. It is raised again when the call returns.
//
// # Where to look
//
//   - Sparse attention: [Batch.AttendSparse].
//   - Your own tensors or pages: [Context.Attention], [Keys], [PageFormat].
//   - No allocation, or your own goroutines: [Plan.Run], [Plan.Begin], [ParallelFor].
//   - A GPU's graphs: [Step], [Graph].
//   - Saving and loading: [Sequence.Save], [Cache.Load], [Profile].
//   - Shared prefixes: [Sequence.Publish], [Cache.FindPrefix].
//   - Search and encoding: [Index], [Codec].
//   - DeepSeek's layers: [Batch.Compress], [Batch.IndexerTopK], [Batch.AttendLatent].
//   - Small operations: [Context.MergeStates], [Context.TopK], [Context.Lora].
//
// Package [kvsift/sys] has the full rules of each C function.
package kvsift
