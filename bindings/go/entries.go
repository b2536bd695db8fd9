package kvsift

import "kvsift/sys"

// EntryPages are DeepSeek's entries in the caller's pages; see [sys.EntryPages].
type EntryPages struct {
	Pages     Tensor // [pages, slots, dim] floats. With a codec, its records, or only their codes.
	PageTable Tensor // [requests, width] integers: each request's pages, in order.
	Codec     *Codec // A packed or FibQuant codec of the same context, or nil.
	Scales    Tensor // The rest of each record, if it is kept apart.
}

func (c *call) entryPages(entries *EntryPages) *sys.EntryPages {
	if entries == nil {
		return nil
	}
	raw := sized(c, sys.EntryPages{
		Pages:     c.tensor("Pages", &entries.Pages),
		PageTable: c.tensor("PageTable", &entries.PageTable),
		Scales:    c.tensor("Scales", &entries.Scales),
	})
	if entries.Codec != nil {
		raw.Codec = c.codec(entries.Codec)
	}
	return raw
}

// Transform is what is done to a vector, in this order: RMS norm, RoPE, Hadamard, snapping.
type Transform struct {
	Norm        bool    // Divide by the root mean square.
	NormWeights Tensor  // [dim] floats that multiply the normed vector. They imply Norm.
	Epsilon     float64 // Added to the mean square; 1e-6 by default.
	Frequencies Tensor  // [n] float32: radians a position, for the last n pairs of channels.
	Hadamard    bool    // Multiply by Sylvester's matrix over the root of its size.
	Snap        string  // A packed format whose values the result is rounded to.
}

func (c *call) transform(transform *Transform) *sys.Transform {
	if transform == nil {
		transform = &Transform{}
	}
	return sized(c, sys.Transform{
		Flags:       flag(transform.Norm, sys.TransformNorm) | flag(transform.Hadamard, sys.TransformHadamard),
		NormWeights: c.tensor("NormWeights", &transform.NormWeights),
		Frequencies: c.tensor("Frequencies", &transform.Frequencies),
		Snap:        c.optionalText("Snap", transform.Snap),
		Epsilon:     transform.Epsilon,
	})
}

// Transform transforms [rows, heads, dim] finite floats. RoPE needs [rows] integer positions.
func (context *Context) Transform(vectors, positions Tensor, transform *Transform, output Tensor) (err error) {
	c := begin()
	defer c.end(&err)
	c.check(sys.TransformVectors(c.context(context), c.tensor("vectors", &vectors), c.tensor("positions", &positions),
		c.transform(transform), c.tensor("output", &output), c.stream()))
	return nil
}

// CompressorRows are the tokens that a compressor pools. "width" is the entries' size, or at ratio
// 4 twice that.
type CompressorRows struct {
	Values Tensor // [rows, width] finite floats.
	Gates  Tensor // [rows, width] finite floats, whose softmax weighs the values.
	Bias   Tensor // Optional [ratio, width] finite floats that are added to the gates.
}

// Compress gives tokens to a layer of ratio 4 or 128, and stores a transformed entry for each
// window that they close. See [sys.BatchCompress].
func (b Batch) Compress(layer int, rows CompressorRows, transform *Transform) (err error) {
	c := begin()
	defer c.end(&err)
	sequences, count, offsets := c.batch(b, toChange)
	c.check(sys.BatchCompress(sequences, count, offsets, int64(layer), c.tensor("Values", &rows.Values),
		c.tensor("Gates", &rows.Gates), c.tensor("Bias", &rows.Bias), c.transform(transform), c.stream()))
	return nil
}

// Compress is [Batch.Compress] in a step. A layer of ratio 4 or 128 needs it once for each batch.
func (step *Step) Compress(layer int, rows CompressorRows, transform *Transform) error {
	return step.call(func(c *call, raw *sys.Step) *sys.Error {
		return sys.Compress(nil, c.tensor("Values", &rows.Values), c.tensor("Gates", &rows.Gates), nil,
			c.tensor("Bias", &rows.Bias), c.transform(transform), nil, c.stepEntries(raw, layer), c.stream())
	})
}

// OpenWindows is the caller's memory for the windows that [Context.Compress] leaves open; see
// [sys.OpenWindows].
type OpenWindows struct {
	Ratio    int    // 4 or 128.
	State    Tensor // [states, ring, 2 * width] float32. ring is at least 8, or 128 at ratio 128.
	StateIDs Tensor // [requests] different integers that choose a state; by default 0, 1, 2 and on.
	Lengths  Tensor // [requests] integers: the tokens before these rows.
}

// Compress is [Batch.Compress] into the caller's pages. Several requests need offsets:
// [requests + 1] integers.
func (context *Context) Compress(rows CompressorRows, offsets Tensor, transform *Transform, open OpenWindows, entries *EntryPages) (err error) {
	c := begin()
	defer c.end(&err)
	rawOpen := sized(c, sys.OpenWindows{
		Ratio:    int64(open.Ratio),
		State:    c.tensor("State", &open.State),
		StateIDs: c.tensor("StateIDs", &open.StateIDs),
		Lengths:  c.tensor("Lengths", &open.Lengths),
	})
	c.check(sys.Compress(c.context(context), c.tensor("Values", &rows.Values), c.tensor("Gates", &rows.Gates), c.tensor("offsets", &offsets),
		c.tensor("Bias", &rows.Bias), c.transform(transform), rawOpen,
		c.entryPages(entries), c.stream()))
	return nil
}
