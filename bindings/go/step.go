package kvsift

import (
	"sync"
	"unsafe"

	"kvsift/sys"
)

// StepOptions are those of [Cache.NewStep]. Kernels are launched for these limits, so keep them tight.
type StepOptions struct {
	MaxBatch       int // The most sequences.
	MaxQueries     int // The most new tokens in a sequence; 1 by default.
	MaxKeys        int // The most tokens in a sequence, new ones included.
	MaxRows        int // The most new tokens in all; MaxBatch * MaxQueries by default.
	WorkspaceBytes int // On a GPU, memory for partial results; 32 to 160 MiB by default, or None.

	Undoable bool // Each batch is undoable until it ends, as after Batch.Begin.
}

// Step splits a forward pass into the host's work and the device's, so that one [Graph] serves
// every batch. Its calls take turns. See [sys.StepBegin].
type Step struct {
	handle *handle
	mutex  sync.Mutex
	stream *Stream // That of the batch; nil without one.
}

// NewStep makes a step.
func (cache *Cache) NewStep(options StepOptions) (_ *Step, err error) {
	c := begin()
	defer c.end(&err)
	made := newValue[*sys.Step](c)
	c.check(sys.StepCreate(c.cache(cache), sized(c, sys.StepOptions{
		MaxBatch:       int64(options.MaxBatch),
		MaxQueries:     int64(options.MaxQueries),
		MaxKeys:        int64(options.MaxKeys),
		MaxRows:        int64(options.MaxRows),
		WorkspaceBytes: int64(options.WorkspaceBytes),
		Flags:          flag(options.Undoable, sys.StepUndoable),
	}), made))
	return &Step{handle: c.adopt(unsafe.Pointer(*made), func(p unsafe.Pointer) { sys.StepDestroy((*sys.Step)(p)) })}, nil
}

func (c *call) useStep(step *Step) *sys.Step {
	if step == nil {
		c.invalid("the step is nil")
	}
	c.step = step
	return (*sys.Step)(c.use("step", step.handle))
}

// Close frees the step, once no graph has it.
func (step *Step) Close() error {
	if step == nil {
		return nil
	}
	return step.handle.close()
}

// Run lengthens every layer of the batch's sequences, by one token each unless it has offsets. work
// then appends and attends to each layer on that stream, or launches a graph that does. No other
// call may use the sequences meanwhile.
//
// If work fails or misses a layer, Run returns the error and undoes the batch: exactly if it is
// undoable, and otherwise by truncating.
func (step *Step) Run(batch Batch, stream *Stream, work func() error) (err error) {
	c := begin()
	defer c.end(&err)
	raw := c.useStep(step)
	if stream == nil {
		c.invalid("the stream is nil")
	}
	c.use("stream", stream.handle)
	sequences, count, offsets := c.batch(batch, toChange)
	c.check(step.take(stream, func() *sys.Error { return sys.StepBegin(raw, sequences, count, offsets, stream.raw) }))
	finished := false
	defer func() {
		if !finished {
			sys.ErrorDestroy(step.take(nil, func() *sys.Error { return sys.StepUndo(raw, sys.None) }))
		}
	}()
	if err := work(); err != nil {
		return err
	}
	c.check(step.take(nil, func() *sys.Error { return sys.StepFinish(raw) }))
	finished = true
	return nil
}

// Undo goes on without one sequence of an undoable batch, such as the one that an [Error.Sequence]
// names. It is undone when the batch ends. Its rows keep their places, so a call that it made fail
// can be made again.
func (step *Step) Undo(index int) error {
	return step.call(func(c *call, raw *sys.Step) *sys.Error {
		if index < 0 {
			c.invalid("index is %d; to undo the whole batch, return an error to Run", index)
		}
		return sys.StepUndo(raw, int64(index))
	})
}

// call makes one of the calls within a batch or a capture.
func (step *Step) call(work func(c *call, raw *sys.Step) *sys.Error) (err error) {
	c := begin()
	defer c.end(&err)
	raw := c.useStep(step)
	step.mutex.Lock()
	defer step.mutex.Unlock()
	c.check(work(c, raw))
	return nil
}

func (c *call) stepEntries(raw *sys.Step, layer int) *sys.EntryPages {
	return sized(c, sys.EntryPages{Step: raw, Layer: int64(layer)})
}

// take begins or finishes a batch.
func (step *Step) take(stream *Stream, change func() *sys.Error) *sys.Error {
	step.mutex.Lock()
	defer step.mutex.Unlock()
	failure := change()
	if failure == nil || stream == nil {
		step.stream = stream
	}
	return failure
}

// Append writes one layer's [rows, KVHeads, dim] new tokens, once for each batch. In a capture,
// tensors have MaxRows rows. Rows past the batch's are neither read nor written.
func (step *Step) Append(layer int, keys, values Tensor) error {
	return step.call(func(c *call, raw *sys.Step) *sys.Error {
		return sys.StepAppend(raw, int64(layer), c.tensor("keys", &keys), c.tensor("values", &values), c.stream())
	})
}

// Attend attends with the new tokens' queries, once the layer is appended; to a sample, unless
// sparse is nil. Where an option has an axis for sequences, its size is MaxBatch.
func (step *Step) Attend(layer int, queries Tensor, options *AttendOptions, sparse *SparseOptions, output Tensor) error {
	return step.call(func(c *call, raw *sys.Step) *sys.Error {
		return sys.StepAttend(raw, int64(layer), c.tensor("queries", &queries), c.attendOptions(options, notOnCache),
			c.sparseOptions(sparse), c.tensor("output", &output), c.stream())
	})
}
