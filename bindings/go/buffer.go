package kvsift

import (
	"fmt"
	"math"
	"unsafe"

	"kvsift/sys"
)

// Buffer is elements in a device's memory, with the stream that their copies and views go to.
//
// A GPU may not have begun a call when it returns. That is safe: closing a buffer waits for the
// device, a [Graph] keeps those that it recorded, and copies are done with a slice when they return.
type Buffer[T Element] struct {
	memory *handle
	stream *Stream
	data   unsafe.Pointer
	length int
}

// NewBuffer allocates elements with any contents.
func NewBuffer[T Element](stream *Stream, length int) (_ *Buffer[T], err error) {
	c := begin()
	defer c.end(&err)
	made := newValue[*sys.Buffer](c)
	c.check(sys.BufferCreate(c.on(stream), bytesOf[T](length), made))
	memory := c.adopt(unsafe.Pointer(*made), func(p unsafe.Pointer) { sys.BufferDestroy((*sys.Buffer)(p)) })
	return &Buffer[T]{memory, stream, sys.BufferData(*made), length}, nil
}

// BufferOf makes a copy of a slice.
func BufferOf[T Element](stream *Stream, elements []T) (*Buffer[T], error) {
	buffer, err := NewBuffer[T](stream, len(elements))
	if err == nil {
		err = buffer.Upload(0, elements)
	}
	if err != nil {
		_ = buffer.Close()
		return nil, err
	}
	return buffer, nil
}

// bytesOf saturates, so that C refuses a huge size.
func bytesOf[T Element](count int) int64 {
	var element T
	size := int64(unsafe.Sizeof(element))
	return max(min(int64(count), math.MaxInt64/size), -1) * size
}

// Close waits for the device and frees the memory, once no graph has it.
func (b *Buffer[T]) Close() error {
	if b == nil {
		return nil
	}
	return b.memory.close()
}

// Len is the number of elements.
func (b *Buffer[T]) Len() int { return b.length }

// Pointer is its address on the device, for kernels of your own. It lasts until Close.
func (b *Buffer[T]) Pointer() unsafe.Pointer { return b.data }

// Stream is the one that its copies and views go to.
func (b *Buffer[T]) Stream() *Stream { return b.stream }

// MoveTo hands it to another stream, whose later work follows that of the present one so far. No
// other goroutine may be using it, and views that were made before keep their stream.
func (b *Buffer[T]) MoveTo(stream *Stream) error {
	err := stream.Wait(b.stream)
	if err == nil {
		b.stream = stream
	}
	return err
}

// place gives the context, and the address of count elements from first on.
func (b *Buffer[T]) place(c *call, first, count int) (*sys.Context, unsafe.Pointer) {
	if b == nil {
		c.invalid("the buffer is nil")
	}
	c.use("buffer", b.memory)
	if first < 0 || count < 0 || count > b.length-first {
		c.refuse(&Error{Code: OutOfRange, Message: fmt.Sprintf("%d elements from %d do not fit in %d", count, first, b.length)})
	}
	return c.on(b.stream), unsafe.Add(b.data, bytesOf[T](first))
}

// Upload queues a copy of a slice to the elements from first on.
func (b *Buffer[T]) Upload(first int, elements []T) (err error) {
	c := begin()
	defer c.end(&err)
	context, to := b.place(c, first, len(elements))
	c.check(sys.CopyToDevice(context, unsafe.Pointer(pinned(c, elements)), bytesOf[T](len(elements)), to, c.stream()))
	return nil
}

// Download waits for the stream, and fills a slice with the elements from first on.
func (b *Buffer[T]) Download(first int, elements []T) (err error) {
	c := begin()
	defer c.end(&err)
	context, from := b.place(c, first, len(elements))
	c.check(sys.CopyToHost(context, from, bytesOf[T](len(elements)), unsafe.Pointer(pinned(c, elements)), c.stream()))
	return nil
}

// CopyFrom queues a copy of count elements from a buffer on the same stream.
func (b *Buffer[T]) CopyFrom(first int, source *Buffer[T], sourceFirst, count int) (err error) {
	c := begin()
	defer c.end(&err)
	_, from := source.place(c, sourceFirst, count)
	context, to := b.place(c, first, count)
	c.check(sys.CopyOnDevice(context, from, bytesOf[T](count), to, c.stream()))
	return nil
}

// Tensor makes a row-major view of the whole buffer.
func (b *Buffer[T]) Tensor(shape ...int) Tensor { return b.Part(0, b.length, shape, nil) }

// Part makes a view of elements first to end, as [NewTensor] or [StridedTensor] does of a slice.
// Like slicing, it panics if they are out of range.
func (b *Buffer[T]) Part(first, end int, shape, strides []int) (t Tensor) {
	if first < 0 || end < first || end > b.length {
		panic(fmt.Sprintf("kvsift: elements %d to %d are not in a buffer of %d", first, end, b.length))
	}
	t.describe(unsafe.Add(b.data, bytesOf[T](first)), end-first, typeOf[T](), shape, strides)
	t.device, t.memory, t.stream = b.stream.device, b.memory, b.stream
	return t
}
