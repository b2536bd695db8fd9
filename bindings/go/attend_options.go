package kvsift

import "kvsift/sys"

// Precision is what a prompt's keys and values are multiplied in.
type Precision int

// The precisions.
const (
	PrecisionDefault Precision = sys.PrecisionDefault // Floats, or as a sealed format allows.
	PrecisionInt8    Precision = sys.PrecisionInt8    // 8-bit integers on a CPU; a GPU ignores it.
)

// AttendOptions are those of an attention call; see [sys.AttendOptions]. By default it is causal,
// with the queries aligned to the last keys. "count" is the number of sequences.
type AttendOptions struct {
	Scale   float32 // Multiplies each score; 1 / sqrt(KeyDim) by default.
	Softcap float32 // If not 0, a score s becomes Softcap * tanh(s / Softcap).
	Window  int     // If not 0, the query at q sees only keys after q - Window.
	Chunk   int     // If not 0, the query at q sees only keys k with k / Chunk == q / Chunk.
	Splits  int     // The parts of each head's keys. By default, enough to keep every thread busy.
	Threads int     // If not 0, the most of the context's threads that this call may use.

	Precision Precision // With PrecisionInt8, a long prompt is about twice as fast.

	Sinks       Tensor // [qHeads] float32 logits, each of which joins its head's denominator once.
	AlibiSlopes Tensor // [qHeads] float32. slope * |q - k| is subtracted from each score.
	KeyRanges   Tensor // [count, 2] integers. A sequence's keys outside [first, end) are padding.
	// Bools, in which true is visible, or floats that are added to the scores. It broadcasts to
	// [qHeads, rows, keys] or [count, qHeads, queries, keys].
	Mask Tensor
	// On a cache, each sequence's rows of the new keys, if they differ from the queries'.
	KVOffsets []int
	// On a cache or in a step, [rows, lists, width] integers: the only cached positions that each
	// query attends to, or -1; and the same shape in float32, added to their scores.
	Positions, Bias Tensor
	// Makes the call sample within a read budget, as a plan's run needs.
	Sparse *SparseOptions
	// Receives the natural log of each denominator: float32 in the queries' shape less its last axis.
	LSE Tensor

	NoAppend      bool // On a cache, attend to the new keys, but do not keep them.
	NotCausal     bool // A query sees later keys too.
	Deterministic bool // A sequence gets the same bits whatever the threads and the batch.
	Naive         bool // Use the slow reference kernel.
	Hopper        bool // On an NVIDIA Hopper GPU, use FlashAttention-3 where it applies.
	Tree          bool // The queries are a tree of drafts, which Mask describes. None is appended.
	ChunkReveals  bool // A query sees its whole chunk as well as what the other masks allow.
	MaskReveals   bool // A query sees what a bool Mask marks as well as what the other masks allow.
}

// notOnCache stands for the size of the batch in a call on the caller's keys.
const notOnCache = -1

func (c *call) attendOptions(options *AttendOptions, count int64) *sys.AttendOptions {
	if options == nil {
		return nil
	}
	if count == notOnCache && options.KVOffsets != nil {
		c.invalid("KVOffsets is for a cache; give Keys.Offsets")
	}
	return sized(c, sys.AttendOptions{
		Flags: flag(options.NoAppend, sys.AttendNoAppend) |
			flag(options.NotCausal, sys.AttendNotCausal) |
			flag(options.Deterministic, sys.AttendDeterministic) |
			flag(options.Naive, sys.AttendNaive) |
			flag(options.Hopper, sys.AttendHopper) |
			flag(options.Tree, sys.AttendTree) |
			flag(options.ChunkReveals, sys.AttendChunkReveals) |
			flag(options.MaskReveals, sys.AttendMaskReveals),
		Scale:       options.Scale,
		Softcap:     options.Softcap,
		Sinks:       c.tensor("Sinks", &options.Sinks),
		LSE:         c.tensor("LSE", &options.LSE),
		KVOffsets:   c.optionalCounts("KVOffsets", options.KVOffsets, int(count)+1),
		Splits:      int64(options.Splits),
		Window:      int64(options.Window),
		Chunk:       int64(options.Chunk),
		KeyRanges:   c.tensor("KeyRanges", &options.KeyRanges),
		Mask:        c.tensor("Mask", &options.Mask),
		AlibiSlopes: c.tensor("AlibiSlopes", &options.AlibiSlopes),
		Threads:     int64(options.Threads),
		Precision:   int64(options.Precision),
		Positions:   c.tensor("Positions", &options.Positions),
		Bias:        c.tensor("Bias", &options.Bias),
		Sparse:      c.sparseOptions(options.Sparse),
	})
}
