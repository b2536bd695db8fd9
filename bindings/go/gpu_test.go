package kvsift_test

import (
	"errors"
	"math"
	"os"
	"testing"

	. "kvsift"
)

// gpu is the one, real or emulated, that KVSIFT_TEST_DEVICE names.
func gpu(t *testing.T, disabled Kernels) *Context {
	device := os.Getenv("KVSIFT_TEST_DEVICE")
	if device == "" {
		t.Skip("KVSIFT_TEST_DEVICE names no GPU")
	}
	return must(NewContext(&ContextOptions{Device: device, DisabledKernels: disabled}))
}

func exactCache(context *Context) *Cache {
	layers := []Layer{{KVHeads: 1, KeyDim: dim, Keys: "f32", Values: "f32"}}
	return must(context.NewCache(layers, CacheOptions{MaxTokens: 512}))
}

func contents[T Element](buffer *Buffer[T]) []T {
	elements := make([]T, buffer.Len())
	ok(buffer.Download(0, elements))
	return elements
}

func copiesOn(t *testing.T, context *Context) {
	first, second := must(context.NewStream()), must(context.NewStream())
	buffer, source := must(BufferOf(first, make([]int32, 6))), must(BufferOf(first, []int32{1, 2, 3, 4}))
	ok(buffer.Upload(4, []int32{8, 9}))
	ok(buffer.CopyFrom(0, source, 1, 3))
	ok(buffer.MoveTo(second))
	ok(errors.Join(first.Close(), context.Close()))
	equal(t, contents(buffer), []int32{2, 3, 4, 0, 8, 9})
	fails(t, source.Upload(0, nil), ErrClosed, "the stream is closed")
	fails(t, buffer.Upload(5, []int32{8, 9}), OutOfRange, "do not fit in 6")
	fails(t, buffer.Download(-1, nil), OutOfRange, "do not fit")
	fails(t, errorOf(NewBuffer[float32](second, math.MaxInt)), InvalidArgument, "bytes")
	fails(t, errorOf(NewBuffer[float32](nil, 1)), InvalidArgument, "the stream is nil")
	ok(buffer.Close())
	fails(t, buffer.Upload(0, nil), ErrClosed, "the buffer is closed")
}

// Each token is its own query, key and value.
func stepsOn(t *testing.T, context *Context, replays bool) {
	stream, cache, tokens := must(context.NewStream()), exactCache(context), noise(1, 66, dim).data
	long, short := must(cache.NewSequence()), must(cache.NewSequence())
	prompt := must(BufferOf(stream, tokens)).Part(0, 63*dim, []int{63, 1, dim}, nil)
	ok(long.Append(0, prompt, prompt))

	step := must(cache.NewStep(StepOptions{MaxBatch: 2, MaxKeys: 99}))
	rows, out := must(NewBuffer[float32](stream, 2*dim)), must(NewBuffer[float32](stream, 2*dim))
	forward := func() error {
		fresh := rows.Tensor(2, 1, dim)
		return errors.Join(step.Append(0, fresh, fresh), step.Attend(0, fresh, nil, nil, out.Tensor(2, 1, dim)))
	}
	if replays {
		graph := must(stream.Capture(forward))
		forward = func() error { return graph.Launch(stream) }
		fails(t, forward(), FailedPrecondition, "recorded a step")
	}
	for _, members := range [][]*Sequence{{long}, {short, long}, {long, short}} {
		var lengths []int
		for row, member := range members {
			lengths = append(lengths, must(member.Length(0)))
			ok(rows.Upload(row*dim, tokens[lengths[row]*dim:][:dim]))
		}
		ok(step.Run(Batch{Sequences: members}, stream, forward))
		for row, length := range lengths {
			near(t, contents(out)[row*dim:][:dim], reference(tokens[length*dim:], tokens, tokens, span(0, length+1)), 1e-5)
		}
	}
	equal(t, panicOf(func() { _ = step.Run(short.Batch(), stream, func() error { panic("a layer") }) }), "a layer")
	fails(t, step.Run(short.Batch(), stream, func() error { return short.Truncate(2) }), FailedPrecondition, "in use")
	equal(t, must(short.Length(0)), 2)
	if replays {
		fails(t, stream.Check(), InvalidArgument, "not launched")
	} else {
		fails(t, step.Run(short.Batch(), stream, func() error { return nil }), FailedPrecondition, "zeros")
		equal(t, must(short.Length(0)), 2)
	}
	ok(stream.Check())
}

func TestACPUHasBuffersAndStepsButNoGraphs(t *testing.T) {
	copiesOn(t, newContext())
	stepsOn(t, newContext(), false)
	fails(t, errorOf(must(newContext().NewStream()).Capture(nil)), Unimplemented, "")
}

func TestBuffersAreCopiedInStreamOrder(t *testing.T) { copiesOn(t, gpu(t, 0)) }

func TestOneGraphServesEveryBatch(t *testing.T) {
	stepsOn(t, gpu(t, 0), false)
	stepsOn(t, gpu(t, 0), true)
}

func TestAContextDescribesItsGPU(t *testing.T) {
	context := gpu(t, KernelsDecode|KernelsGemv)
	info := must(context.DeviceInfo())
	equal(t, info.DisabledKernels&^KernelsHopper, KernelsDecode|KernelsGemv)
	free, total, err := context.Memory()
	ok(err)
	if info.FailedKernels != 0 || info.Name == "" || info.Type == CPU || free <= 0 || free > total {
		t.Errorf("found %+v, with %d of %d bytes free", info, free, total)
	}
}

func TestACallGoesToTheStreamOfItsTensors(t *testing.T) {
	context := gpu(t, 0)
	ours, theirs := must(context.NewStream()), must(context.NewStream())
	defer theirs.Close()
	borrowed := must(context.UnsafeStream(theirs.Pointer()))
	scores, best := must(BufferOf(ours, []float32{1, 7, 4})), must(NewBuffer[int32](borrowed, 2))
	view := scores.Tensor(1, 3)
	fails(t, context.TopK(view, none, best.Tensor(1, 2), none), InvalidArgument, "different streams")
	ok(theirs.Wait(ours))
	ok(context.TopK(view.On(theirs), none, best.Tensor(1, 2), none))
	ok(scores.Close()) // The kernel may not have begun.
	equal(t, contents(best), []int32{1, 2})

	fails(t, context.TopK(view, none, best.Tensor(1, 2), none), ErrClosed, "the buffer is closed")
	fails(t, context.TopK(floats(1, 3).On(theirs), none, best.Tensor(1, 2), none), InvalidArgument, "is on cpu")
	fails(t, context.TopK(floats(1, 3).Tensor, none, best.Tensor(1, 2), none), InvalidArgument, "device")
}

func TestAGraphKeepsWhatItRecordedAndAFailedOneLeavesNothing(t *testing.T) {
	context, vectors := gpu(t, 0), noise(1, 2, dim)
	stream, codec := must(context.NewStream()), must(context.NewCodec("fib4", dim, nil))
	input, records := must(BufferOf(stream, vectors.data)), must(BufferOf(stream, make([]uint8, 68)))
	fails(t, errorOf(stream.Capture(stream.Check)), FailedPrecondition, "captur")
	equal(t, panicOf(func() { _, _ = stream.Capture(func() error { panic("work") }) }), "work")
	graph := must(stream.Capture(func() error { return codec.Encode(input.Tensor(2, dim), records.Tensor(2, 34)) }))
	ok(errors.Join(codec.Close(), input.Close(), context.Close()))
	equal(t, contents(records), make([]uint8, 68))
	ok(graph.Launch(stream))

	expected := zeros[uint8](2, 34)
	ok(must(newContext().NewCodec("fib4", dim, nil)).Encode(vectors.Tensor, expected.Tensor))
	equal(t, contents(records), expected.data)
	ok(graph.Close())
	fails(t, graph.Launch(stream), ErrClosed, "the graph is closed")
}

func TestFilesFollowTheirStreamAndBadContentsSetTheStatus(t *testing.T) {
	context, tokens := gpu(t, 0), noise(1, 5, dim).data
	stream, cache := must(context.NewStream()), exactCache(context)
	sequence, rows := must(cache.NewSequence()), must(BufferOf(stream, tokens))
	ok(sequence.Append(0, rows.Tensor(5, 1, dim), rows.Tensor(5, 1, dim)))
	file := must(OpenBytes(must(sequence.Bytes(&SaveOptions{Stream: stream}))))
	keys := must(NewBuffer[float32](stream, 5*dim))
	ok(must(cache.Load(file, &LoadOptions{Stream: stream})).Read(0, 0, keys.Tensor(5, 1, dim), none))
	equal(t, contents(keys), tokens)

	ok(rows.Upload(3, []float32{float32(math.NaN())}))
	ok(sequence.Append(0, rows.Tensor(5, 1, dim), keys.Tensor(5, 1, dim)))
	ok(stream.Synchronize())
	fails(t, stream.Check(), InvalidArgument, "finite")
	ok(stream.Check())
}
