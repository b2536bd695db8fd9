package kvsift_test

import (
	"fmt"
	"runtime"
	"sync"
	"testing"

	. "kvsift"
	"kvsift/sys"
)

var planShape = PlanShape{MaxBatch: 1, MaxKeys: 1000, QHeads: 1, KVHeads: 1, KeyDim: dim, Keys: "f32"}

func inParallel(count int, work func(int)) {
	var group sync.WaitGroup
	for i := range count {
		group.Add(1)
		go func() {
			defer group.Done()
			work(i)
		}()
	}
	group.Wait()
}

func TestAContextDescribesItself(t *testing.T) {
	names := InstructionSets()
	slowest := names[len(names)-1]
	context := must(NewContext(&ContextOptions{Threads: 3, InstructionSet: slowest}))
	device := must(context.DeviceInfo())
	equal(t, must(context.Threads()), 3)
	equal(t, must(context.InstructionSet()), slowest)
	equal(t, device, DeviceInfo{Type: CPU, Architecture: slowest, Processors: 3})
	equal(t, must(device.Supports("fib4", 128)), Tuned)
	equal(t, must(device.Supports("fib4", 2048)), Unsupported)
	equal(t, Version(), fmt.Sprintf("%d.%d.%d", sys.VersionMajor, sys.VersionMinor, sys.VersionPatch))
}

func TestAParallelForLivesAsLongAsAnyHandleAndMayMisbehave(t *testing.T) {
	expected := answer(filled(newCache(newContext()), 3000))
	var host ParallelFor = func(int, func()) {}
	calls := 0
	context := must(NewContext(&ContextOptions{Threads: 2, ParallelFor: func(count int, work func()) {
		calls++
		host(count, work)
	}}))
	cache := newCache(context)
	sequence := filled(cache, 3000)
	ok(context.Close())
	ok(cache.Close())
	runtime.GC()
	runtime.GC()

	calls = 0
	host = func(int, func()) { panic("from the host") }
	equal(t, panicOf(func() { answer(sequence) }), "from the host")
	for _, host = range []ParallelFor{
		func(count int, work func()) { inParallel(count, func(int) { work() }) },
		func(_ int, work func()) { go work() },
		func(int, func()) {},
	} {
		near(t, answer(sequence), expected, 0.015)
	}
	equal(t, calls >= 4, true)
}

func TestAPlanRunsWholeOrInPartsOnTheCallersGoroutines(t *testing.T) {
	context := newContext()
	device := must(context.DeviceInfo())
	device.Processors = 3
	plan := must(NewPlan(device, planShape))
	info := must(plan.Info())
	equal(t, []int{info.MaxKeys, info.Parts}, []int{1000, 3})
	q, k, v := noise(1, 1, 1, dim), noise(2, 1000, 1, dim), noise(3, 1000, 1, dim)
	expected := reference(q.data, k.data, v.data, span(0, 1000))
	rows, keys := QueryRows{Queries: q.Tensor}, &Keys{Keys: k.Tensor, Values: v.Tensor}
	whole, parts := floats(1, 1, dim), floats(1, 1, dim)
	ok(plan.Run(context, rows, keys, nil, zeros[byte](info.WorkspaceBytes).Tensor, whole.Tensor))
	near(t, whole.data, expected, 1e-5)

	// Only the run keeps the plan and the tensors alive.
	run := must(plan.Begin(context, rows, keys, nil, zeros[byte](info.WorkspaceBytes).Tensor, parts.Tensor))
	defer run.Close()
	ok(plan.Close())
	runtime.GC()
	inParallel(info.Parts, func(part int) { ok(run.RunPart(part)) })
	fails(t, run.RunPart(0), FailedPrecondition, "part")
	near(t, parts.data, expected, 1e-5)
}
