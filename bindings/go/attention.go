package kvsift

import "kvsift/sys"

// AttendRows is what one layer of a model brings to a cache. Keys and Values are attended exactly, then
// appended. Without them, the queries are those of the last tokens in the cache.
type AttendRows struct {
	Queries Tensor // [rows, qHeads, KeyDim] finite floats.
	Keys    Tensor // [newRows, KVHeads, KeyDim] floats.
	Values  Tensor // [newRows, KVHeads, ValueDim] floats, unless the layer's are in its keys.
}

func (rows *AttendRows) appends(options *AttendOptions) bool {
	return rows.Keys.isGiven() && (options == nil || !options.NoAppend && !options.Tree)
}

// Attend attends to one layer of each sequence, and writes [rows, qHeads, ValueDim] floats. One row
// is a decode step and many are a chunk of prefill. See [sys.BatchAttend].
func (b Batch) Attend(layer int, rows AttendRows, options *AttendOptions, output Tensor) (err error) {
	c := begin()
	defer c.end(&err)
	sequences, count, offsets := c.batch(b, rows.appends(options))
	c.check(sys.BatchAttend(sequences, count, offsets, int64(layer),
		c.tensor("queries", &rows.Queries), c.tensor("keys", &rows.Keys), c.tensor("values", &rows.Values),
		c.attendOptions(options, count), c.tensor("output", &output), c.stream()))
	return nil
}

// AttendSparse is [Batch.Attend], reading only a weighted sample of the sealed tokens. The layer
// needs an index. See [sys.BatchAttendSparse].
func (b Batch) AttendSparse(layer int, rows AttendRows, options *AttendOptions, sparse *SparseOptions, output Tensor) (err error) {
	c := begin()
	defer c.end(&err)
	sequences, count, offsets := c.batch(b, rows.appends(options))
	c.check(sys.BatchAttendSparse(sequences, count, offsets, int64(layer),
		c.tensor("queries", &rows.Queries), c.tensor("keys", &rows.Keys), c.tensor("values", &rows.Values),
		c.attendOptions(options, count), c.sparseOptions(sparse), c.tensor("output", &output), c.stream()))
	return nil
}

// AttendPositions is [Batch.Attend], reading only the cached tokens in positions: [rows, lists,
// width] integers, with -1 as padding. The optional bias is float32 in that shape, and is added to
// their scores. See [sys.BatchAttendPositions].
func (b Batch) AttendPositions(layer int, rows AttendRows, options *AttendOptions, positions, bias, output Tensor) (err error) {
	c := begin()
	defer c.end(&err)
	sequences, count, offsets := c.batch(b, rows.appends(options))
	c.check(sys.BatchAttendPositions(sequences, count, offsets, int64(layer),
		c.tensor("queries", &rows.Queries), c.tensor("keys", &rows.Keys), c.tensor("values", &rows.Values),
		c.attendOptions(options, count), c.tensor("positions", &positions), c.tensor("bias", &bias),
		c.tensor("output", &output), c.stream()))
	return nil
}
