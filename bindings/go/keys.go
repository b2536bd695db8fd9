package kvsift

import "kvsift/sys"

// Rope is how a layer's rotary position embedding turns its keys; see [sys.Rope].
type Rope struct {
	Frequencies []float64 // For each pair of channels, in radians a position.
	Start       int       // The first channel that turns.
	Interleaved bool      // Pairs are adjacent channels, and not len(Frequencies) apart.
}

func (c *call) rope(rope *Rope) *sys.Rope {
	if rope == nil {
		return nil
	}
	return sized(c, sys.Rope{
		Frequencies:    pinned(c, rope.Frequencies),
		FrequencyCount: int64(len(rope.Frequencies)),
		Start:          int64(rope.Start),
		Flags:          flag(rope.Interleaved, sys.RopeInterleaved),
	})
}

// Keys are the keys and values of count sequences in the caller's memory; see [sys.Keys].
//
//   - Dense keys are [count, tokens, KVHeads, KeyDim].
//   - Packed keys are [rows, KVHeads, KeyDim], and need Offsets unless count is 1.
//   - Paged keys are [pages, slots, KVHeads, KeyDim], and need PageTable and Lengths.
type Keys struct {
	Keys        Tensor      // Floats or FP8.
	Values      Tensor      // Likewise; or none, if they are the first channels of the keys.
	KeyScales   Tensor      // float32 factors, broadcast to the keys' shape less its last axis.
	ValueScales Tensor      // Likewise for Values.
	Offsets     Tensor      // [count + 1] integers: where each sequence's rows begin and end.
	Lengths     Tensor      // [count] integers: each sequence's tokens.
	PageTable   Tensor      // [count, width] integers: each sequence's pages, in order.
	Format      *PageFormat // With this, pages have 64 slots, and the table may name sealed ones.
	Sealed      Tensor      // [sealedPages, SealedPageBytes] bytes, from PageFormat.Seal.
	Layer       int         // Joins the seed of a sparse call, as a cache's layer does.

	SlotMasks       Tensor // [count, width] int64: a slot may be seen only if its bit is set.
	PositionOffsets Tensor // [count, width] int32: keys count as turned by so many more positions.
	Rope            *Rope  // Needed with PositionOffsets.
	Positions       Tensor // [rows, lists, width] integers: all that each query attends to, or -1.
	Bias            Tensor // The same shape in float32, added to the scores of Positions.
}

func (c *call) keys(keys *Keys) *sys.Keys {
	if keys == nil {
		return nil
	}
	raw := sized(c, sys.Keys{
		Keys:        c.tensor("Keys", &keys.Keys),
		Values:      c.tensor("Values", &keys.Values),
		KeyScales:   c.tensor("KeyScales", &keys.KeyScales),
		ValueScales: c.tensor("ValueScales", &keys.ValueScales),
		Offsets:     c.tensor("Offsets", &keys.Offsets),
		Lengths:     c.tensor("Lengths", &keys.Lengths),
		PageTable:   c.tensor("PageTable", &keys.PageTable),
		Sealed:      c.tensor("Sealed", &keys.Sealed),
		Layer:       int64(keys.Layer),

		SlotMasks:       c.tensor("SlotMasks", &keys.SlotMasks),
		PositionOffsets: c.tensor("PositionOffsets", &keys.PositionOffsets),
		Rope:            c.rope(keys.Rope),
		Positions:       c.tensor("Positions", &keys.Positions),
		Bias:            c.tensor("Bias", &keys.Bias),
	})
	if keys.Format != nil {
		raw.Format = c.pageFormat(keys.Format)
	}
	return raw
}

// QueryRows are the queries of a call on the caller's keys.
type QueryRows struct {
	Queries Tensor // [count, queries, qHeads, KeyDim] finite floats, or [rows, qHeads, KeyDim].
	Offsets Tensor // For the rows of several sequences, [count + 1] integers from 0 to rows.
}

// Attention attends to the caller's keys, and writes floats in the queries' shape with ValueDim
// channels. See [sys.Attention].
func (context *Context) Attention(rows QueryRows, keys *Keys, options *AttendOptions, output Tensor) (err error) {
	c := begin()
	defer c.end(&err)
	c.check(sys.Attention(c.context(context), c.tensor("queries", &rows.Queries), c.tensor("offsets", &rows.Offsets),
		c.keys(keys), c.attendOptions(options, notOnCache), c.tensor("output", &output), c.stream()))
	return nil
}

// AttentionSparse attends to a sample of the caller's sealed pages, whose format must have an
// index. See [sys.AttentionSparse].
func (context *Context) AttentionSparse(rows QueryRows, keys *Keys, options *AttendOptions, sparse *SparseOptions, output Tensor) (err error) {
	c := begin()
	defer c.end(&err)
	c.check(sys.AttentionSparse(c.context(context), c.tensor("queries", &rows.Queries), c.tensor("offsets", &rows.Offsets),
		c.keys(keys), c.attendOptions(options, notOnCache), c.sparseOptions(sparse), c.tensor("output", &output), c.stream()))
	return nil
}
