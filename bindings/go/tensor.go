package kvsift

import (
	"math"
	"math/bits"
	"slices"
	"unsafe"

	"kvsift/sys"
)

const maxAxes = 4

// The bits of floats that Go has no type for.
type (
	F16  uint16 // IEEE half precision.
	BF16 uint16 // bfloat16.
	FP8  uint8  // e4m3fn.
)

// FromBits views 16-bit words as floats, without a copy.
func FromBits[T F16 | BF16](words []uint16) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(words))), len(words))
}

// Element is a type that a tensor can hold.
type Element interface {
	float32 | F16 | BF16 | FP8 | uint8 | bool | int32 | int64
}

// Tensor is a view of the caller's memory, with 1 to 4 axes. The call that takes it checks it.
type Tensor struct {
	data       unsafe.Pointer
	length     int // Of the slice; -1 if there is none.
	device     Device
	dtype      sys.DType
	axes       int
	strideAxes int // -1 for row-major.
	shape      [maxAxes]int
	strides    [maxAxes]int
	memory     *handle // A buffer's.
	stream     *Stream
}

func typeOf[T Element]() sys.DType {
	var element T
	dtype := sys.DType{Code: sys.TypeFloat, Bits: uint8(8 * unsafe.Sizeof(element)), Lanes: 1}
	switch any(element).(type) {
	case BF16:
		dtype.Code = sys.TypeBfloat
	case FP8:
		dtype.Code = sys.TypeFloat8E4M3Fn
	case uint8:
		dtype.Code = sys.TypeUint
	case bool:
		dtype.Code = sys.TypeBool
	case int32, int64:
		dtype.Code = sys.TypeInt
	}
	return dtype
}

// NewTensor makes a row-major view of a whole slice.
func NewTensor[T Element](data []T, shape ...int) (t Tensor) {
	t.describe(unsafe.Pointer(unsafe.SliceData(data)), len(data), typeOf[T](), shape, nil)
	return t
}

// StridedTensor makes a view that starts at a slice's first element and stays within it. Strides
// count elements.
func StridedTensor[T Element](data []T, shape, strides []int) (t Tensor) {
	t.describe(unsafe.Pointer(unsafe.SliceData(data)), len(data), typeOf[T](), shape, strides)
	return t
}

// UnsafeTensor makes a view of memory that no slice describes, which the caller vouches for until
// the device has finished with it. Without strides it is row-major.
func UnsafeTensor[T Element](data unsafe.Pointer, device Device, shape, strides []int) (t Tensor) {
	t.describe(data, -1, typeOf[T](), shape, strides)
	t.device = device
	return t
}

// On gives the same view, for a call on this stream. It orders nothing; see [Stream.Wait].
func (t Tensor) On(stream *Stream) Tensor {
	t.stream = stream
	return t
}

// describe fills the view in place, since copying one costs more than making it.
func (t *Tensor) describe(data unsafe.Pointer, length int, dtype sys.DType, shape, strides []int) {
	t.data, t.length, t.device, t.dtype = data, length, Device{Type: CPU}, dtype
	t.axes, t.strideAxes = len(shape), -1
	for axis := range min(len(shape), maxAxes) {
		t.shape[axis] = shape[axis]
	}
	if strides != nil {
		t.strideAxes = len(strides)
		copy(t.strides[:], strides)
	}
}

func (t *Tensor) isGiven() bool { return t.dtype.Lanes != 0 }

// span is how many elements lie from the view's first to its last. It saturates, and is -1 if a
// size or stride is negative.
func (t *Tensor) span() int {
	span := uint64(1)
	for axis, size := range t.shape[:t.axes] {
		if size < 0 || t.strides[axis] < 0 {
			return -1
		}
		overflow, next := bits.Mul64(span, uint64(size))
		if t.strideAxes >= 0 && size > 0 && span > 0 {
			overflow, next = bits.Mul64(uint64(size-1), uint64(t.strides[axis]))
			next = min(next, math.MaxInt) + span
		}
		if span = min(next, math.MaxInt); overflow != 0 {
			span = math.MaxInt
		}
	}
	return int(span)
}

func (c *call) checkView(name string, t *Tensor) {
	if t.axes < 1 || t.axes > maxAxes {
		c.invalid("%s has %d axes; it must have 1 to %d", name, t.axes, maxAxes)
	}
	if t.strideAxes >= 0 && t.strideAxes != t.axes {
		c.invalid("%s has %d strides for %d axes", name, t.strideAxes, t.axes)
	}
	if t.length < 0 {
		return
	}
	switch span := t.span(); {
	case span < 0:
		c.invalid("%s has a negative size or stride", name)
	case span == math.MaxInt:
		c.invalid("%s is too large: its shape or strides overflow", name)
	case span > t.length || span < t.length && t.strideAxes < 0:
		c.invalid("%s has shape %v, which spans %d elements, but its slice has %d",
			name, slices.Clone(t.shape[:t.axes]), span, t.length)
	}
}

// tensor gives nil for the zero Tensor.
func (c *call) tensor(name string, t *Tensor) *sys.Tensor {
	if !t.isGiven() {
		return nil
	}
	c.checkView(name, t)
	if t.memory != nil {
		c.use("buffer", t.memory)
	}
	if t.stream != nil {
		c.on(t.stream)
		c.requireDevice(name, t.device, t.stream)
	}
	raw := newValue[struct {
		sys.Tensor
		shape, strides [maxAxes]int64
	}](c)
	if t.length != 0 && t.data != nil {
		c.pins.Pin(t.data)
		raw.Data = t.data
	}
	for axis := range maxAxes {
		raw.shape[axis], raw.strides[axis] = int64(t.shape[axis]), int64(t.strides[axis])
	}
	raw.Device = sys.Device{Type: int32(t.device.Type), ID: t.device.ID}
	raw.Ndim, raw.DType, raw.Shape = int32(t.axes), t.dtype, &raw.shape[0]
	if t.strideAxes >= 0 {
		raw.Strides = &raw.strides[0]
	}
	return &raw.Tensor
}
