package kvsift

import (
	"runtime"
	"unsafe"

	"kvsift/sys"
)

// A recording holds what a capture's kernels will use.
type recording struct {
	held []*handle
	step *Step
}

func (r *recording) release() {
	for _, each := range r.held {
		each.release()
	}
}

// note adds a call's handles to the stream's capture, if it has one.
func (s *Stream) note(c *call) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	r := s.recording
	if r == nil {
		return
	}
	if c.step != nil {
		if r.step != nil && r.step != c.step {
			c.refuse(&Error{Code: FailedPrecondition, Message: "a graph can record only one step"})
		}
		r.step = c.step
	}
	for _, each := range c.handles {
		if each.gate == nil { // C refuses to record calls on a sequence.
			r.held = append(r.held, each.hold())
		}
	}
}

func (s *Stream) swapRecording(next *recording) (previous *recording) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	previous, s.recording = s.recording, next
	return previous
}

// Graph is recorded work on a GPU. It keeps the buffers, codecs, page formats and step that it
// recorded alive, even if they are closed, and reads and writes those buffers at each launch.
type Graph struct {
	handle *handle
	device Device
	step   *Step
	gate   gate
}

// Capture records the calls that work sends to this stream, in place of running them. Calls on
// tensors alone can be recorded, and so can [Step.Append] and [Step.Attend]. It must not be the
// default stream, and only work's own goroutine may use it meanwhile.
func (s *Stream) Capture(work func() error) (*Graph, error) {
	runtime.LockOSThread() // A capture belongs to its thread.
	defer runtime.UnlockOSThread()
	if err := s.beginCapture(); err != nil {
		return nil, err
	}
	defer s.handle.release()
	isEnded := false
	defer func() {
		if !isEnded { // work has failed or panicked.
			graph, _ := s.endCapture()
			_ = graph.Close()
		}
	}()
	if err := work(); err != nil {
		return nil, err
	}
	isEnded = true
	return s.endCapture()
}

// beginCapture holds the stream if it succeeds.
func (s *Stream) beginCapture() (err error) {
	c := begin()
	defer c.end(&err)
	if s == nil {
		c.invalid("the stream is nil")
	}
	context := c.use("stream", s.handle)
	c.enter(&s.gate, toChange)
	c.check(sys.GraphBegin((*sys.Context)(context), s.raw))
	s.swapRecording(&recording{})
	s.handle.hold()
	return nil
}

func (s *Stream) endCapture() (_ *Graph, err error) {
	c := begin()
	defer c.end(&err)
	made := newValue[*sys.Graph](c)
	failure := sys.GraphEnd((*sys.Context)(s.handle.raw), s.raw, made)
	r := s.swapRecording(nil)
	if failure != nil {
		r.release()
	}
	c.check(failure)
	return &Graph{device: s.device, step: r.step, handle: c.adopt(unsafe.Pointer(*made), func(p unsafe.Pointer) {
		sys.GraphDestroy((*sys.Graph)(p))
		r.release()
	})}, nil
}

// Close frees the graph. Launches that are queued still run.
func (g *Graph) Close() error {
	if g == nil {
		return nil
	}
	return g.handle.close()
}

// Launch queues the work. A graph that recorded a step needs a batch, so it is launched within that
// step's [Step.Run], on the same stream.
func (g *Graph) Launch(stream *Stream) (err error) {
	c := begin()
	defer c.end(&err)
	if g == nil {
		c.invalid("the graph is nil")
	}
	raw := (*sys.Graph)(c.use("graph", g.handle))
	c.enter(&g.gate, toChange)
	c.on(stream)
	c.requireDevice("the graph", g.device, stream)
	if c.step = g.step; g.step != nil {
		g.step.mutex.Lock()
		defer g.step.mutex.Unlock()
		if g.step.stream == nil || g.step.stream.raw != stream.raw {
			c.refuse(&Error{Code: FailedPrecondition, Message: "the graph recorded a step, so " +
				"launch it within that step's Run, on the same stream"})
		}
	}
	c.check(sys.GraphLaunch(raw, c.stream()))
	return nil
}
