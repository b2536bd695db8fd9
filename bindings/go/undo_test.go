package kvsift_test

import (
	"math"
	"testing"

	. "kvsift"
)

func TestABatchIsUndoneOrGoesOnWithoutTheRequestThatFailed(t *testing.T) {
	context := newContext()
	cache := newCache(context)
	good, bad := filled(cache, 191), filled(cache, 191)
	before, used := answer(bad), must(cache.Usage()).BytesUsed
	rows, spoilt := noise(4, 2, 1, dim).Tensor, noise(4, 2, 1, dim)
	spoilt.data[dim] = float32(math.NaN())
	culprit := func(err error) int {
		index, named := err.(*Error).Sequence()
		equal(t, named, true)
		return index
	}
	batch := Batch{Sequences: []*Sequence{good, bad}, Offsets: []int{0, 1, 2}}
	cost := must(batch.BeginCost([]int{2, 2}))
	ok(batch.Begin([]int{2, 2}))
	equal(t, must(cache.Usage()).BytesUsed, used+cost)
	ok(batch.Append(0, rows, rows))
	ok(batch.Sequences[culprit(batch.Append(0, spoilt.Tensor, rows))].Batch().Undo())
	ok(batch.Finish())
	equal(t, answer(bad), before)

	step := must(cache.NewStep(StepOptions{MaxBatch: 2, MaxKeys: 200, Undoable: true}))
	ok(step.Run(batch, must(context.NewStream()), func() error {
		ok(step.Undo(culprit(step.Append(0, spoilt.Tensor, rows))))
		return step.Append(0, spoilt.Tensor, rows)
	}))
	equal(t, []int{must(good.Length(0)), must(bad.Length(0))}, []int{193, 191})
}
