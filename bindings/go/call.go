package kvsift

// #include <stdlib.h>
import "C"

import (
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"

	"kvsift/sys"
)

const scratchBytes = 8192

// A call holds what one call of C needs: descriptors in C memory, pins on the Go memory that they
// point to, and its handles. Every wrapper begins
//
//	c := begin()
//	defer c.end(&err)
//
// so that converting an argument can refuse it in the middle of an expression.
type call struct {
	id      int64
	scratch unsafe.Pointer // Zero beyond used, so the collector never meets a stale pointer.
	used    uintptr
	spilled []unsafe.Pointer
	pins    runtime.Pinner
	handles []*handle
	gates   []*gate
	target  *Stream
	step    *Step

	refusal  *Error
	listener *listener
	isKept   bool // A handle has taken it over, to keep its pins.
}

var (
	lastCallID atomic.Int64
	calls      = sync.Pool{New: func() any {
		c := &call{id: lastCallID.Add(1)}
		runtime.SetFinalizer(c, func(c *call) { C.free(c.scratch) })
		return c
	}}
)

func begin() *call { return calls.Get().(*call) }

// end must be deferred. It raises again any panic that a callback could not carry through C.
func (c *call) end(err *error) {
	if c.refusal != nil {
		_ = recover()
		*err = c.refusal
	}
	if c.isKept {
		return
	}
	panicked := c.callbackPanic()
	c.release()
	if panicked != nil {
		panic(panicked)
	}
}

func (c *call) release() {
	if c.listener != nil {
		c.listener.handle.Delete()
	}
	for _, each := range c.gates {
		each.leave()
	}
	for _, each := range c.handles {
		each.release()
	}
	for _, block := range c.spilled {
		C.free(block)
	}
	clear(unsafe.Slice((*byte)(c.scratch), c.used))
	clear(c.gates)
	clear(c.handles)
	clear(c.spilled)
	c.pins.Unpin()
	c.gates, c.handles, c.spilled = c.gates[:0], c.handles[:0], c.spilled[:0]
	c.used, c.refusal, c.listener, c.isKept = 0, nil, nil, false
	c.target, c.step = nil, nil
	calls.Put(c)
}

// refuse unwinds to end.
func (c *call) refuse(refusal *Error) {
	c.refusal = refusal
	panic(refusal)
}

func (c *call) invalid(format string, arguments ...any) {
	c.refuse(&Error{Code: InvalidArgument, Message: fmt.Sprintf(format, arguments...)})
}

// check frees what C returned, and refuses the call unless that is nil.
func (c *call) check(failure *sys.Error) {
	if failure == nil {
		return
	}
	refusal := &Error{Code: Code(sys.ErrorCode(failure)), Message: goText(sys.ErrorMessage(failure))}
	refusal.owner = int(sys.ErrorSequence(failure)) + 1
	sys.ErrorDestroy(failure)
	if c.listener != nil {
		refusal.cause = c.listener.err
	}
	c.refuse(refusal)
}

func (c *call) allocate(bytes uintptr) unsafe.Pointer {
	block := C.calloc(C.size_t(bytes), 1)
	if block == nil {
		c.refuse(&Error{Code: ResourceExhausted, Message: "there is no memory for the arguments"})
	}
	return block
}

// room returns zeroed C memory that lasts as long as the call.
func (c *call) room(bytes uintptr) unsafe.Pointer {
	bytes = (max(bytes, 1) + 7) &^ 7
	if bytes > scratchBytes-c.used {
		c.spilled = append(c.spilled, c.allocate(bytes))
		return c.spilled[len(c.spilled)-1]
	}
	if c.scratch == nil {
		c.scratch = c.allocate(scratchBytes)
	}
	c.used += bytes
	return unsafe.Add(c.scratch, c.used-bytes)
}

func newValue[T any](c *call) *T {
	var value T
	return (*T)(c.room(unsafe.Sizeof(value)))
}

func newList[T any](c *call, count int) []T {
	var value T
	return unsafe.Slice((*T)(c.room(uintptr(count)*unsafe.Sizeof(value))), count)
}

// sized copies a struct that begins with StructSize, and sets that.
func sized[T any](c *call, value T) *T {
	place := newValue[T](c)
	*place = value
	*(*uint64)(unsafe.Pointer(place)) = uint64(unsafe.Sizeof(value))
	return place
}

// pinned lends C a slice until the call ends.
func pinned[T any](c *call, items []T) *T {
	if len(items) == 0 {
		return nil
	}
	c.pins.Pin(&items[0])
	return &items[0]
}

// counts converts a list of which C will read count numbers.
func (c *call) counts(name string, given []int, count int) *int64 {
	if len(given) != count {
		c.invalid("%s has %d elements; it must have %d", name, len(given), count)
	}
	list := newList[int64](c, count)
	for index, number := range given {
		list[index] = int64(number)
	}
	return unsafe.SliceData(list)
}

func (c *call) optionalCounts(name string, given []int, count int) *int64 {
	if given == nil {
		return nil
	}
	return c.counts(name, given, count)
}

func (c *call) text(name, text string) *byte {
	if strings.IndexByte(text, 0) >= 0 {
		c.invalid("%s has a NUL byte in it", name)
	}
	terminated := newList[byte](c, len(text)+1)
	copy(terminated, text)
	return &terminated[0]
}

func (c *call) optionalText(name, text string) *byte {
	if text == "" {
		return nil
	}
	return c.text(name, text)
}

func goText(text *byte) string { return C.GoString((*C.char)(unsafe.Pointer(text))) }

func flag(isSet bool, bit uint64) uint64 {
	if isSet {
		return bit
	}
	return 0
}
