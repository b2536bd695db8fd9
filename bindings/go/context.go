package kvsift

import (
	"unsafe"

	"kvsift/sys"
)

// None asks for zero in an option whose default is not zero, or stands for no layer.
const None = sys.None

// Version is the loaded library's, as "major.minor.patch".
func Version() string { return goText(sys.Version()) }

// InstructionSets lists those that this build can run on this processor, fastest first.
func InstructionSets() (names []string) {
	for {
		name := sys.InstructionSet(int64(len(names)))
		if name == nil {
			return names
		}
		names = append(names, goText(name))
	}
}

// ContextOptions are those of [NewContext].
type ContextOptions struct {
	Device         string      // "cpu", the default; or "cuda", "hip", "cuda:1" and so on.
	Threads        int         // The caller's included. By default, one for each processor.
	InstructionSet string      // One of InstructionSets. By default, KVSIFT_ISA or the fastest.
	ParallelFor    ParallelFor // The host's goroutines, in place of kvsift's threads.

	DisabledKernels Kernels // A GPU's that are never to be launched. It ignores the three above.
}

// Context is a device and its threads.
type Context handle

// NewContext makes a context.
func NewContext(options *ContextOptions) (_ *Context, err error) {
	c := begin()
	defer c.end(&err)
	if options == nil {
		options = &ContextOptions{}
	}
	raw := sized(c, sys.ContextOptions{
		Device:         c.optionalText("Device", options.Device),
		Threads:        int64(options.Threads),
		InstructionSet: c.optionalText("InstructionSet", options.InstructionSet),

		DisabledKernels: uint64(options.DisabledKernels),
	})
	var host *host
	if options.ParallelFor != nil {
		host, raw.ParallelFor = c.newHost(options.ParallelFor)
		raw.ParallelForData = unsafe.Pointer(host.cell)
	}
	made := newValue[*sys.Context](c)
	c.check(sys.ContextCreate(raw, made))
	h := c.adopt(unsafe.Pointer(*made), func(p unsafe.Pointer) { sys.ContextDestroy((*sys.Context)(p)) })
	h.host = host
	return (*Context)(h), nil
}

func (c *call) context(context *Context) *sys.Context {
	return (*sys.Context)(c.use("context", (*handle)(context)))
}

// Close frees the handle. The threads stop once all that was made from it is closed too.
func (context *Context) Close() error { return (*handle)(context).close() }

// Threads says how many threads work on a call.
func (context *Context) Threads() (_ int, err error) {
	c := begin()
	defer c.end(&err)
	return int(sys.ContextThreads(c.context(context))), nil
}

// InstructionSet names the one that its kernels use.
func (context *Context) InstructionSet() (_ string, err error) {
	c := begin()
	defer c.end(&err)
	return goText(sys.ContextInstructionSet(c.context(context))), nil
}
