package kvsift

import (
	"unsafe"

	"kvsift/sys"
)

const (
	// MaxRank is the highest rank of an adapter.
	MaxRank = sys.MaxRank
	// NoAdapter is the id of a row that has no adapter.
	NoAdapter = sys.NoAdapter
)

// Adapter is a low-rank adapter (LoRA).
type Adapter struct {
	A     Tensor  // [rank, inputs] floats.
	B     Tensor  // [outputs, rank] floats.
	Alpha float64 // The update is scaled by Alpha / rank. It has no default.
}

// Gemv computes y = A x, for [outputs, inputs] floats and an x of [inputs] or [rows, inputs].
func (context *Context) Gemv(a, x, y Tensor) error { return context.multiply(a, x, 0, y) }

// GemvAccumulate computes y += A x.
func (context *Context) GemvAccumulate(a, x, y Tensor) error {
	return context.multiply(a, x, sys.GemvAccumulate, y)
}

func (context *Context) multiply(a, x Tensor, flags uint64, y Tensor) (err error) {
	c := begin()
	defer c.end(&err)
	c.check(sys.Gemv(c.context(context), c.tensor("a", &a), c.tensor("x", &x), flags, c.tensor("y", &y), c.stream()))
	return nil
}

// Lora computes y += (Alpha / rank) B (A x) for each row of x. ids is [rows] integers that each
// choose an adapter or [NoAdapter]; with one adapter it is optional.
func (context *Context) Lora(adapters []Adapter, ids, x, y Tensor) (err error) {
	c := begin()
	defer c.end(&err)
	raw := newList[*sys.Adapter](c, len(adapters))
	for index := range adapters {
		each := &adapters[index]
		raw[index] = sized(c, sys.Adapter{A: c.tensor("A", &each.A), B: c.tensor("B", &each.B), Alpha: each.Alpha})
	}
	c.check(sys.Lora(c.context(context), unsafe.SliceData(raw), int64(len(raw)),
		c.tensor("ids", &ids), c.tensor("x", &x), c.tensor("y", &y), c.stream()))
	return nil
}
