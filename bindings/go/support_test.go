package kvsift_test

import (
	"errors"
	"math"
	"math/rand"
	"reflect"
	"strings"
	"testing"

	. "kvsift"
)

const dim = 64

var (
	none         Tensor
	indexedLayer = Layer{KVHeads: 1, KeyDim: dim, Index: "fib1"}
)

// A panic fails the test with the line of the call, and keeps each call on one line.
func ok(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	ok(err)
	return value
}

func errorOf[T any](_ T, err error) error { return err }

func newContext() *Context { return must(NewContext(&ContextOptions{Threads: 1})) }

func newCache(context *Context) *Cache {
	return must(context.NewCache([]Layer{indexedLayer}, CacheOptions{MaxTokens: 4096}))
}

func filled(cache *Cache, tokens int) *Sequence {
	sequence := must(cache.NewSequence())
	ok(sequence.Append(0, noise(1, tokens, 1, dim).Tensor, noise(2, tokens, 1, dim).Tensor))
	return sequence
}

// answer is what the last token's query makes of a sequence.
func answer(sequence *Sequence) []float32 {
	output := floats(1, 1, dim)
	ok(sequence.Attend(0, AttendRows{Queries: noise(3, 1, 1, dim).Tensor}, nil, output.Tensor))
	return output.data
}

type array[T Element] struct {
	Tensor
	data []T
}

func elements(shape []int) int {
	count := 1
	for _, size := range shape {
		count *= size
	}
	return count
}

func zeros[T Element](shape ...int) array[T] {
	data := make([]T, elements(shape))
	return array[T]{NewTensor(data, shape...), data}
}

var floats, ints = zeros[float32], zeros[int32]

func list[T Element](values ...T) Tensor { return NewTensor(values, len(values)) }

// noise is uniform in [-1, 1).
func noise(seed int64, shape ...int) array[float32] {
	result, source := floats(shape...), rand.New(rand.NewSource(seed))
	for i := range result.data {
		result.data[i] = 2*source.Float32() - 1
	}
	return result
}

func span(first, end int) (numbers []int) {
	for i := first; i < end; i++ {
		numbers = append(numbers, i)
	}
	return numbers
}

func dot(a, b []float32) (sum float64) {
	for i := range a {
		sum += float64(a[i]) * float64(b[i])
	}
	return sum
}

// reference attends one query to the listed tokens of one head, in float64.
func reference(query, keys, values []float32, tokens []int) []float32 {
	var sums [dim]float64
	total, result := 0.0, make([]float32, dim)
	for _, token := range tokens {
		weight := math.Exp(dot(query[:dim], keys[token*dim:]) / math.Sqrt(dim))
		total += weight
		for c := range sums {
			sums[c] += weight * float64(values[token*dim+c])
		}
	}
	for c := range sums {
		result[c] = float32(sums[c] / total)
	}
	return result
}

// near bounds the relative L2 error.
func near(t *testing.T, found, expected []float32, bound float64) {
	t.Helper()
	equal(t, len(found), len(expected))
	difference := make([]float32, len(found))
	for i := range found {
		difference[i] = found[i] - expected[i]
	}
	if err := math.Sqrt(dot(difference, difference) / dot(expected, expected)); !(err <= bound) {
		t.Errorf("the error is %g", err)
	}
}

func equal[T any](t *testing.T, found, expected T) {
	t.Helper()
	if !reflect.DeepEqual(found, expected) {
		t.Errorf("found %v, expected %v", found, expected)
	}
}

func fails(t *testing.T, err, kind error, words string) {
	t.Helper()
	var failure *Error
	if !errors.As(err, &failure) || !errors.Is(err, kind) || !strings.Contains(err.Error(), words) {
		t.Errorf("found %v, expected %v with %q", err, kind, words)
	}
}

func panicOf(call func()) (panicked any) {
	defer func() { panicked = recover() }()
	call()
	return nil
}
