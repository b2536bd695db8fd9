package kvsift

import (
	"runtime"
	"sync/atomic"
	"unsafe"
)

const closedBit = 1 << 62

// A handle owns an object of the C API, and destroys it once it is closed and no call uses it.
type handle struct {
	raw     unsafe.Pointer
	destroy func(unsafe.Pointer)
	users   atomic.Int64 // The calls in flight, and closedBit.
	host    *host        // C may call this for as long as the object lives.
	gate    *gate        // That of the sequence which it is, or is a view of.
}

// adopt takes over an object that was made from the call's first handle, if it has one.
func (c *call) adopt(raw unsafe.Pointer, destroy func(unsafe.Pointer)) *handle {
	h := &handle{raw: raw, destroy: destroy}
	if len(c.handles) > 0 {
		h.host = c.handles[0].host
	}
	runtime.SetFinalizer(h, (*handle).close)
	return h
}

// use keeps an object alive until the call ends.
func (c *call) use(name string, h *handle) unsafe.Pointer {
	if h == nil || h.raw == nil {
		c.invalid("the %s is nil or was never made", name)
	}
	for {
		users := h.users.Load()
		if users&closedBit != 0 {
			c.refuse(&Error{Code: FailedPrecondition, Message: "the " + name + " is closed", cause: ErrClosed})
		}
		if h.users.CompareAndSwap(users, users+1) {
			c.handles = append(c.handles, h)
			return h.raw
		}
	}
}

// hold adds a use that outlasts the call which is using it now.
func (h *handle) hold() *handle {
	h.users.Add(1)
	return h
}

func (h *handle) release() {
	if h.users.Add(-1) == closedBit {
		h.destroy(h.raw)
		h.host = nil
	}
}

func (h *handle) close() error {
	for h != nil && h.raw != nil {
		users := h.users.Load()
		if users&closedBit != 0 {
			break
		}
		// Closing counts as a use, so that whichever use ends last destroys the object.
		if h.users.CompareAndSwap(users, users+1+closedBit) {
			h.release()
		}
	}
	return nil
}

// A gate admits any number of calls that read a sequence, or one that changes it. It holds the
// number of readers, or minus the id of the writer.
type gate struct{ state atomic.Int64 }

// enter never waits, so batches that overlap cannot deadlock.
func (c *call) enter(g *gate, changes bool) {
	for {
		state := g.state.Load()
		if state == -c.id {
			return // It is twice in one batch, which C refuses in its own words.
		}
		if state < 0 || changes && state > 0 {
			c.refuse(&Error{Code: FailedPrecondition, Message: "the sequence, stream or graph is " +
				"in use by another call; while one changes it, no other may use it"})
		}
		next := state + 1
		if changes {
			next = -c.id
		}
		if g.state.CompareAndSwap(state, next) {
			c.gates = append(c.gates, g)
			return
		}
	}
}

func (g *gate) leave() {
	if g.state.Load() < 0 {
		g.state.Store(0)
	} else {
		g.state.Add(-1)
	}
}
