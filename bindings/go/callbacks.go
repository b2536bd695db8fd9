package kvsift

// #include <stdint.h>
// #include <stdlib.h>
//
// extern int32_t kvsiftHearProgress(void*, int64_t, int64_t);
// extern void kvsiftSpreadTasks(void*, int64_t, void*, void*);
//
// static inline void run_task(void* task, void* data, int64_t index) {
//   ((void (*)(void*, int64_t))task)(data, index);
// }
import "C"

import (
	"runtime"
	"runtime/cgo"
	"sync/atomic"
	"unsafe"

	"kvsift/sys"
)

// Progress hears how many bytes are done, on the caller's goroutine. If it returns an error, the
// call ends with [Cancelled], which wraps that error.
type Progress func(done, total int) error

// ParallelFor lends the host's goroutines to kvsift, which then starts no thread. It should call
// work on count goroutines, and wait for them. Each call of work takes tasks until none is left,
// and the caller's goroutine does any that remain.
type ParallelFor func(count int, work func())

type listener struct {
	handle   cgo.Handle
	progress Progress
	err      error
	panicked any
}

func (c *call) progress(progress Progress) (sys.ProgressFn, unsafe.Pointer) {
	if progress == nil {
		return nil, nil
	}
	cell := newValue[cgo.Handle](c)
	c.listener = &listener{progress: progress}
	c.listener.handle = cgo.NewHandle(c.listener)
	*cell = c.listener.handle
	return sys.ProgressFn(C.kvsiftHearProgress), unsafe.Pointer(cell)
}

//export kvsiftHearProgress
func kvsiftHearProgress(cell unsafe.Pointer, done, total C.int64_t) (stop C.int32_t) {
	l := (*cgo.Handle)(cell).Value().(*listener)
	defer func() { l.panicked = recover() }()
	stop = 1
	if l.err = l.progress(int(done), int(total)); l.err == nil {
		stop = 0
	}
	return stop
}

type spreader struct {
	spread   ParallelFor
	panicked atomic.Pointer[any]
}

// A host keeps a ParallelFor within C's reach for as long as any handle points to it.
type host struct {
	*spreader
	cell *cgo.Handle
}

func (c *call) newHost(spread ParallelFor) (*host, sys.ParallelForFn) {
	h := &host{&spreader{spread: spread}, (*cgo.Handle)(c.allocate(unsafe.Sizeof(cgo.Handle(0))))}
	*h.cell = cgo.NewHandle(h.spreader)
	runtime.SetFinalizer(h, func(h *host) {
		h.cell.Delete()
		C.free(unsafe.Pointer(h.cell))
	})
	return h, sys.ParallelForFn(C.kvsiftSpreadTasks)
}

//export kvsiftSpreadTasks
func kvsiftSpreadTasks(cell unsafe.Pointer, count C.int64_t, task, data unsafe.Pointer) {
	s := (*cgo.Handle)(cell).Value().(*spreader)
	var next atomic.Int64
	finished := make(chan struct{}, count)
	work := func() {
		for index := next.Add(1) - 1; index < int64(count); index = next.Add(1) - 1 {
			C.run_task(task, data, C.int64_t(index))
			finished <- struct{}{}
		}
	}
	// Whatever the host does, every task has ended before C goes on.
	defer func() {
		if panicked := recover(); panicked != nil {
			s.panicked.Store(&panicked)
		}
		work()
		for range int(count) {
			<-finished
		}
	}()
	s.spread(int(count), work)
}

func (c *call) callbackPanic() any {
	if c.listener != nil && c.listener.panicked != nil {
		return c.listener.panicked
	}
	if len(c.handles) > 0 && c.handles[0].host != nil {
		if panicked := c.handles[0].host.panicked.Swap(nil); panicked != nil {
			return *panicked
		}
	}
	return nil
}
