package kvsift

import (
	"unsafe"

	"kvsift/sys"
)

// Batch is sequences of one cache that take a step together. A call changes all of them or none.
type Batch struct {
	Sequences []*Sequence
	// Rows Offsets[i] to Offsets[i+1] of each tensor are sequence i's. One sequence needs none.
	Offsets []int
}

// batch gives the arguments with which a call on a batch begins.
func (c *call) batch(b Batch, changes bool) (sequences **sys.Sequence, count int64, offsets *int64) {
	list := newList[*sys.Sequence](c, len(b.Sequences))
	for index, s := range b.Sequences {
		list[index] = c.sequence(s, changes)
	}
	return unsafe.SliceData(list), int64(len(list)), c.optionalCounts("Offsets", b.Offsets, len(list)+1)
}

// ReserveCost says how many bytes [Batch.Reserve] would take, which may be more than are free.
func (b Batch) ReserveCost(tokens []int) (_ int, err error) {
	c := begin()
	defer c.end(&err)
	sequences, count, _ := c.batch(b, toRead)
	bytes := newValue[int64](c)
	c.check(sys.BatchReserveCost(sequences, count, c.counts("tokens", tokens, int(count)), bytes))
	return int(*bytes), nil
}

// Reserve sets aside pages in every layer for tokens[i] more tokens of sequence i, so that
// appending them cannot exceed the cache's capacity.
func (b Batch) Reserve(tokens []int) (err error) {
	c := begin()
	defer c.end(&err)
	sequences, count, _ := c.batch(b, toChange)
	c.check(sys.BatchReserve(sequences, count, c.counts("tokens", tokens, int(count))))
	return nil
}

// BeginCost says how many bytes [Batch.Begin] would take, which may be more than are free.
func (b Batch) BeginCost(tokens []int) (_ int, err error) {
	c := begin()
	defer c.end(&err)
	sequences, count, _ := c.batch(b, toRead)
	bytes := newValue[int64](c)
	c.check(sys.BatchBegin(sequences, count, c.counts("tokens", tokens, int(count)), sys.BatchCostOnly, bytes))
	return int(*bytes), nil
}

// Begin is [Batch.Reserve], but undoable until [Batch.Finish] or [Batch.Undo]. See [sys.BatchBegin].
func (b Batch) Begin(tokens []int) (err error) {
	c := begin()
	defer c.end(&err)
	sequences, count, _ := c.batch(b, toChange)
	c.check(sys.BatchBegin(sequences, count, c.counts("tokens", tokens, int(count)), 0, nil))
	return nil
}

// Finish keeps what the sequences were given since [Batch.Begin].
func (b Batch) Finish() (err error) {
	c := begin()
	defer c.end(&err)
	sequences, count, _ := c.batch(b, toChange)
	c.check(sys.BatchFinish(sequences, count))
	return nil
}

// Undo returns the sequences to exactly where [Batch.Begin] found them. Others that began with them
// can go on.
func (b Batch) Undo() (err error) {
	c := begin()
	defer c.end(&err)
	sequences, count, _ := c.batch(b, toChange)
	c.check(sys.BatchUndo(sequences, count))
	return nil
}

// Append adds [rows, KVHeads, dim] floats to a layer, and seals the pages that are due. A layer
// whose values are in its keys takes no values.
func (b Batch) Append(layer int, keys, values Tensor) (err error) {
	c := begin()
	defer c.end(&err)
	sequences, count, offsets := c.batch(b, toChange)
	c.check(sys.BatchAppend(sequences, count, offsets, int64(layer),
		c.tensor("keys", &keys), c.tensor("values", &values), c.stream()))
	return nil
}
