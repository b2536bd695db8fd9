package kvsift_test

import (
	"math"
	"testing"
	"unsafe"

	. "kvsift"
)

func TestBadTensorsAreErrorsAndChangeNothing(t *testing.T) {
	sequence := filled(newCache(newContext()), 10)
	before, good := answer(sequence), noise(1, 1, 1, dim)
	data, shape := good.data, []int{1, 1, dim}
	start := unsafe.Pointer(&data[0])
	for words, keys := range map[string]Tensor{
		// In C's words.
		"keys has shape [1, 1, 8]": floats(1, 1, 8).Tensor,
		"keys has type int32":      ints(1, 1, dim).Tensor,
		"keys is on device":        UnsafeTensor[float32](start, Device{Type: CUDA}, shape, nil),
		"overflow 2^56 bytes":      UnsafeTensor[float32](start, Device{Type: CPU}, []int{1 << 60, 1, dim}, nil),
		// C cannot know a slice's length.
		"spans 128 elements, but its slice has 64": NewTensor(data, 2, 1, dim),
		"spans 8 elements":                         NewTensor(data, 1, 1, 8),
		"spans 65 elements":                        StridedTensor(data, []int{2, 1, dim}, []int{1, 0, 1}),
		"its slice has 0":                          NewTensor[float32](nil, 1, 1, dim),
		"keys is too large":                        NewTensor(data, 1<<58+1, 1, dim),
		"strides overflow":                         StridedTensor(data, []int{3, 3, dim}, []int{math.MaxInt, math.MaxInt, 1}),
		"negative size":                            NewTensor(data, -1, -1, dim),
		"size or stride":                           StridedTensor(data, shape, []int{0, 0, -1}),
		"has 5 axes":                               NewTensor(data, 1, 1, 1, 1, dim),
		"has 0 axes":                               NewTensor(data),
		"1 strides for 3 axes":                     StridedTensor(data, shape, []int{1}),
	} {
		err := sequence.Attend(0, AttendRows{good.Tensor, keys, good.Tensor}, nil, floats(1, 1, dim).Tensor)
		fails(t, err, InvalidArgument, words)
		equal(t, answer(sequence), before)
	}
	ok(sequence.Append(0, NewTensor[float32](nil, 0, 1, dim), NewTensor([]float32{}, 0, 1, dim)))
}

func TestImpossibleSizesAreErrors(t *testing.T) {
	context := newContext()
	huge := CacheOptions{MaxTokens: math.MaxInt}
	fails(t, errorOf(context.NewCache([]Layer{indexedLayer}, huge)), InvalidArgument, "max_tokens")
	sequence := must(newCache(context).NewSequence())
	fails(t, sequence.Reserve(1<<30), ResourceExhausted, "bytes")
	fails(t, errorOf(sequence.Length(-1)), OutOfRange, "layer")
	equal(t, OutOfRange.Error(), "out of range")
	ok(sequence.Reserve(1))
}

func TestListsAndTextAreCheckedBeforeCReadsThem(t *testing.T) {
	context := newContext()
	sequence, row, rows := filled(newCache(context), 10), noise(1, 1, 1, dim).Tensor, noise(1, 2, 1, dim).Tensor
	short := Batch{[]*Sequence{sequence}, []int{0}}
	fails(t, short.Append(0, row, row), InvalidArgument, "Offsets has 1 elements; it must have 2")
	fails(t, sequence.Batch().Reserve(nil), InvalidArgument, "tokens has 0")
	options, output := &AttendOptions{KVOffsets: []int{0}}, floats(1, 1, dim).Tensor
	fails(t, sequence.Attend(0, AttendRows{row, row, row}, options, output), InvalidArgument, "KVOffsets has 1")
	fails(t, context.Attention(QueryRows{}, &Keys{}, options, output), InvalidArgument, "is for a cache")
	twice := Batch{[]*Sequence{sequence, sequence}, []int{0, 1, 2}}
	fails(t, twice.Append(0, rows, rows), InvalidArgument, "sequences[")
	ok(twice.Attend(0, AttendRows{rows, rows, rows}, &AttendOptions{NoAppend: true}, floats(2, 1, dim).Tensor))
	fails(t, errorOf(context.NewCodec("fib4\x00", dim, nil)), InvalidArgument, "NUL")
	equal(t, must(sequence.Length(0)), 10)
}
