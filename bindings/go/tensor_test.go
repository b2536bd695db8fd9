package kvsift_test

import (
	"math"
	"slices"
	"testing"
	"unsafe"

	. "kvsift"
)

func TestAPageTableHidesSlotsAndTurnsKeys(t *testing.T) {
	q, k, v, output := noise(1, 1, 1, dim), noise(2, 1, 8, 1, dim), noise(3, 1, 8, 1, dim), floats(1, 1, dim)
	keys := &Keys{
		Keys: k.Tensor, Values: v.Tensor, PageTable: NewTensor([]int32{0}, 1, 1), Lengths: list[int32](8),
		SlotMasks: NewTensor([]int64{0b100110}, 1, 1), PositionOffsets: NewTensor([]int32{3}, 1, 1),
		// Three of these make a quarter turn.
		Rope: &Rope{Frequencies: []float64{math.Pi / 6, math.Pi / 6}, Start: 4, Interleaved: true},
	}
	turned := slices.Clone(k.data)
	for key := turned; len(key) > 0; key = key[dim:] {
		key[4], key[5], key[6], key[7] = -key[5], key[4], -key[7], key[6]
	}
	for _, visible := range [][]int{{1, 2, 5}, {1, 5}} {
		ok(newContext().Attention(QueryRows{Queries: q.Tensor}, keys, &AttendOptions{Threads: 1}, output.Tensor))
		near(t, output.data, reference(q.data, turned, v.data, visible), 1e-5)
		keys.Positions = NewTensor([]int32{5, 0, 1}, 1, 1, 3)
	}
}

func TestEveryMaskHidesTheRightKeys(t *testing.T) {
	context := newContext()
	q, k, v, output := noise(1, 2, 1, dim), noise(2, 12, 1, dim), noise(3, 12, 1, dim), floats(2, 1, dim)
	marked := NewTensor([]bool{1: true, 6: true, 11: true}, 1, 1, 12)
	siblings := NewTensor([]bool{true, false, false, true}, 2, 2)
	// The queries are at positions 10 and 11.
	for _, each := range []struct {
		options AttendOptions
		row     int
		visible []int
	}{
		{AttendOptions{Window: 2, Naive: true}, 0, span(9, 11)},
		{AttendOptions{Chunk: 4, NotCausal: true}, 0, span(8, 12)},
		{AttendOptions{Chunk: 4, Window: 1, ChunkReveals: true}, 0, span(8, 12)},
		{AttendOptions{KeyRanges: NewTensor([]int32{3, 6}, 1, 2), Splits: 2}, 0, span(3, 6)},
		{AttendOptions{Mask: marked, Deterministic: true}, 0, []int{1, 6}},
		{AttendOptions{Mask: marked, Window: 1, MaskReveals: true}, 0, []int{1, 6, 10, 11}},
		{AttendOptions{Mask: siblings, Tree: true, Window: 2}, 1, []int{9, 11}},
	} {
		keys := &Keys{Keys: k.Tensor, Values: v.Tensor}
		ok(context.Attention(QueryRows{Queries: q.Tensor}, keys, &each.options, output.Tensor))
		near(t, output.data[each.row*dim:][:dim], reference(q.data[each.row*dim:], k.data, v.data, each.visible), 1e-5)
	}
}

func TestNarrowAndStridedViewsNeedNoCopy(t *testing.T) {
	context := newContext()
	// 1, 2, 3 and 4 in each type, as a matrix whose rows are three elements apart.
	shape, strides, y := []int{2, 2}, []int{3, 1}, floats(2)
	bf16 := StridedTensor([]BF16{0x3f80, 0x4000, 0, 0x4040, 0x4080}, shape, strides)
	f16 := StridedTensor([]F16{0x3c00, 0x4000, 0, 0x4200, 0x4400}, shape, strides)
	ok(context.Gemv(bf16, list[float32](1, 10), y.Tensor))
	ok(context.GemvAccumulate(f16, list[float32](1, 10), y.Tensor))
	equal(t, y.data, []float32{42, 86})

	// Two sequences of one key each, whose fp8 values of 1 and 2 are scaled by 3.
	stored, offsets, bits := NewTensor([]FP8{0x38, 0x40}, 2, 1, 1), list[int64](0, 1, 2), make([]uint16, 2)
	keys := &Keys{Keys: stored, Values: stored, Offsets: offsets, ValueScales: list[float32](3)}
	ok(context.Attention(QueryRows{floats(2, 1, 1).Tensor, offsets}, keys, nil, NewTensor(FromBits[BF16](bits), 2, 1, 1)))
	equal(t, bits, []uint16{0x4040, 0x40c0})
}

func TestRowsChooseTheirAdaptersAndLengths(t *testing.T) {
	context, one, y := newContext(), NewTensor([]float32{1}, 1, 1), floats(3, 1)
	var adapters []Adapter
	for alpha := range 200 {
		adapters = append(adapters, Adapter{one, one, float64(alpha)})
	}
	ok(context.Lora(adapters, list[int32](199, NoAdapter, 3), NewTensor([]float32{1, 1, 1}, 3, 1), y.Tensor))
	equal(t, y.data, []float32{199, 0, 3})

	indices, values := ints(1, 2), floats(1, 2)
	ok(context.TopK(NewTensor([]float32{1, 5, 9}, 1, 3), list[int32](2), indices.Tensor, values.Tensor))
	equal(t, indices.data, []int32{1, 0})
	equal(t, values.data, []float32{5, 1})
}

func TestTheCallersSealedPagesAreAttendedAsTheyDecode(t *testing.T) {
	context := newContext()
	format := must(context.NewPageFormat(indexedLayer, nil))
	k, v := noise(1, 2, 64, 1, dim), noise(2, 2, 64, 1, dim)
	sealed := zeros[byte](2, must(format.Info()).SealedPageBytes).Tensor
	ok(format.Seal(k.Tensor, v.Tensor, []int{0, 1}, []int{1, 0}, sealed))
	keys, values := floats(128, 1, dim), floats(128, 1, dim)
	ok(format.Read(sealed, []int{1, 0}, keys.Tensor, values.Tensor))
	near(t, keys.data, k.data, 0.12)

	paged := &Keys{
		Keys: k.Tensor, Values: v.Tensor, Format: format, Sealed: sealed,
		PageTable: NewTensor([]int32{SealedPage + 1, SealedPage}, 1, 2), Lengths: list[int32](128),
	}
	q, output, drawn := noise(3, 1, 1, dim), floats(1, 1, dim), ints(1, 1, 11)
	ok(context.Attention(QueryRows{Queries: q.Tensor}, paged, nil, output.Tensor))
	near(t, output.data, reference(q.data, keys.data, values.data, span(0, 128)), 0.015)

	sparse := &SparseOptions{BudgetTokens: 10, Rule: RuleTopK, Always: true, Positions: drawn.Tensor}
	ok(context.AttentionSparse(QueryRows{Queries: q.Tensor}, paged, nil, sparse, output.Tensor))
	var tokens []int
	for _, token := range drawn.data[:10] {
		tokens = append(tokens, int(token))
	}
	near(t, output.data, reference(q.data, keys.data, values.data, tokens), 0.015)
}

func TestPinnedMemoryIsReadAsTheCPUs(t *testing.T) {
	context, matrix, y := newContext(), []float32{1, 2, 3, 4}, floats(2)
	for _, kind := range []DeviceType{CUDAHost, HIPHost} {
		pinned := UnsafeTensor[float32](unsafe.Pointer(&matrix[0]), Device{Type: kind}, []int{2, 2}, nil)
		ok(context.Gemv(pinned, list[float32](1, 10), y.Tensor))
		equal(t, y.data, []float32{21, 43})
	}
	if bytes, err := HostMemory(); err != nil || bytes < 1<<20 {
		t.Errorf("HostMemory() = %d, %v", bytes, err)
	}
}

func TestOutlierChannelsNeedDivisorsAndThenSpareTheOthers(t *testing.T) {
	context := newContext()
	k, v := noise(1, 1, 64, 1, dim), noise(2, 1, 64, 1, dim)
	for token := 0; token < 64; token++ {
		k.data[token*dim] *= 100
	}
	plain := must(context.NewPageFormat(indexedLayer, nil))
	sealed, page := zeros[byte](1, must(plain.Info()).SealedPageBytes).Tensor, []int{0}
	fails(t, plain.Seal(k.Tensor, v.Tensor, page, page, sealed), InvalidArgument, "kvs_pages_fit_divisors")

	rows := NewTensor(k.data, 64, 1, dim)
	divisors := must(plain.FitDivisors(rows))
	format := must(context.NewPageFormat(indexedLayer, &PageFormatOptions{Divisors: divisors}))
	ok(format.Seal(k.Tensor, v.Tensor, page, page, sealed))
	keys := floats(64, 1, dim)
	ok(format.Read(sealed, page, keys.Tensor, none))
	others := func(all []float32) (values []float32) {
		for first := 0; first < len(all); first += dim {
			values = append(values, all[first+1:first+dim]...)
		}
		return values
	}
	near(t, others(keys.data), others(k.data), 0.12)

	for _, found := range [][]float32{divisors, must(must(context.NewIndex(rows, none, nil)).Divisors())} {
		for channel, divisor := range found {
			equal(t, divisor > 20, channel == 0)
			equal(t, divisor == 1, channel != 0)
		}
	}
}

func TestAPromptRunsInInt8(t *testing.T) {
	context := newContext()
	q, k, v, output := noise(1, 1, 96, dim), noise(2, 400, 1, dim), noise(3, 400, 1, dim), floats(1, 96, dim)
	rows, keys := QueryRows{Queries: q.Tensor}, &Keys{Keys: k.Tensor, Values: v.Tensor}
	ok(context.Attention(rows, keys, &AttendOptions{Precision: PrecisionInt8}, output.Tensor))
	near(t, output.data[:dim], reference(q.data[:dim], k.data, v.data, span(0, 400)), 0.03)

	shape := PlanShape{MaxBatch: 1, MaxKeys: 400, QHeads: 96, KVHeads: 1, KeyDim: dim, Keys: "f32", Precision: PrecisionInt8}
	plan, planned := must(NewPlan(must(context.DeviceInfo()), shape)), floats(1, 96, dim)
	workspace := zeros[byte](must(plan.Info()).WorkspaceBytes)
	ok(plan.Run(context, rows, keys, nil, workspace.Tensor, planned.Tensor))
	equal(t, planned.data, output.data)
	ok(context.Attention(rows, keys, nil, output.Tensor))
	equal(t, slices.Equal(planned.data, output.data), false)
}
