package kvsift_test

import (
	"math"
	"testing"

	. "kvsift"
)

func TestTheSidesOfLiveSlotsAreSealedApart(t *testing.T) {
	format := must(newContext().NewPageFormat(indexedLayer, nil))
	k, v, page := noise(1, 1, 64, 1, dim), noise(2, 1, 64, 1, dim), []int{0}
	k.data[0], v.data[0] = float32(math.NaN()), float32(math.NaN())
	size := must(format.Info()).SealedPageBytes
	whole, apart, live := zeros[byte](1, size), zeros[byte](1, size), []uint64{math.MaxUint64 - 1}
	ok(format.SealWith(k.Tensor, v.Tensor, page, page, &SealOptions{LiveSlots: live, Threads: 1}, whole.Tensor))
	ok(format.SealWith(none, v.Tensor, page, page, &SealOptions{ValuesOnly: true, LiveSlots: live}, apart.Tensor))
	ok(format.SealWith(k.Tensor, none, page, page, &SealOptions{KeysOnly: true, LiveSlots: live}, apart.Tensor))
	equal(t, apart.data, whole.data)
	values := floats(64, 1, dim)
	ok(format.Read(whole.Tensor, page, none, values.Tensor))
	near(t, values.data[dim:], v.data[dim:], 0.12)

	short := &SealOptions{LiveSlots: []uint64{}}
	fails(t, format.SealWith(k.Tensor, v.Tensor, page, page, short, whole.Tensor), InvalidArgument, "LiveSlots")
}
