package kvsift

import (
	"sync"
	"unsafe"

	"kvsift/sys"
)

// Stream is a device's queue of work. On a CPU, calls finish before they return.
//
// A call goes to the stream of its tensors: that of their [Buffer], or the one that [Tensor.On]
// names. If none has one, it goes to the default stream.
type Stream struct {
	handle *handle // Its object is the context, which it keeps alive.
	raw    unsafe.Pointer
	device Device

	gate      gate // Calls read it; starting a capture changes it.
	mutex     sync.Mutex
	recording *recording
}

// NewStream makes a stream that runs apart from the default one.
func (context *Context) NewStream() (_ *Stream, err error) {
	c := begin()
	defer c.end(&err)
	raw, device, made := c.context(context), c.deviceOf(context), newValue[unsafe.Pointer](c)
	c.check(sys.StreamCreate(raw, made))
	return c.adoptStream(context, device, *made, true), nil
}

// UnsafeStream borrows a cudaStream_t or hipStream_t of the context's device, which the caller
// vouches for until the result is closed. Nil is the default stream.
func (context *Context) UnsafeStream(stream unsafe.Pointer) (_ *Stream, err error) {
	c := begin()
	defer c.end(&err)
	return c.adoptStream(context, c.deviceOf(context), stream, false), nil
}

func (c *call) adoptStream(context *Context, device Device, raw unsafe.Pointer, isOwned bool) *Stream {
	parent := (*handle)(context).hold()
	return &Stream{raw: raw, device: device, handle: c.adopt(parent.raw, func(p unsafe.Pointer) {
		if isOwned {
			sys.StreamDestroy((*sys.Context)(p), raw)
		}
		parent.release()
	})}
}

// on sends the call to a stream, and gives that stream's context.
func (c *call) on(s *Stream) *sys.Context {
	if s == nil {
		c.invalid("the stream is nil")
	}
	if c.target != s {
		c.use("stream", s.handle)
		if c.target != nil && (c.target.raw != s.raw || c.target.device != s.device) {
			c.invalid("the tensors are on different streams; use Buffer.MoveTo, or order the streams and use Tensor.On")
		}
		c.enter(&s.gate, toRead)
		c.target = s
	}
	return (*sys.Context)(s.handle.raw)
}

// stream is that of the arguments so far, so ask for it last.
func (c *call) stream() unsafe.Pointer {
	if c.target == nil {
		return nil
	}
	c.target.note(c)
	return c.target.raw
}

// Close frees the handle. Queued work still runs.
func (s *Stream) Close() error {
	if s == nil {
		return nil
	}
	return s.handle.close()
}

// Pointer is the vendor's handle, for kernels of your own. It lasts until Close.
func (s *Stream) Pointer() unsafe.Pointer { return s.raw }

// Device is the one that it feeds.
func (s *Stream) Device() Device { return s.device }

// Synchronize waits for its work.
func (s *Stream) Synchronize() (err error) {
	c := begin()
	defer c.end(&err)
	c.check(sys.StreamSynchronize(c.on(s), c.stream()))
	return nil
}

// Check waits for its work, and fails if a kernel of its context has skipped bad contents since the
// last check. See [sys.ContextCheck].
func (s *Stream) Check() (err error) {
	c := begin()
	defer c.end(&err)
	c.check(sys.ContextCheck(c.on(s), c.stream()))
	return nil
}

// Wait makes its later work follow what another has been given so far. The host does not wait.
func (s *Stream) Wait(earlier *Stream) (err error) {
	c := begin()
	defer c.end(&err)
	c.on(earlier)
	c.target = nil
	context := c.on(s)
	c.requireDevice("the earlier stream", earlier.device, s)
	c.check(sys.StreamWait(context, earlier.raw, s.raw))
	return nil
}

func (c *call) requireDevice(what string, device Device, s *Stream) {
	if device != s.device && !(device.isHost() && s.device.isHost()) {
		c.invalid("%s is on %v, but the stream is on %v", what, device, s.device)
	}
}
