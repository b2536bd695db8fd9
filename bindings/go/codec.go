package kvsift

import (
	"slices"
	"unsafe"

	"kvsift/sys"
)

// ScaleRule says what a FibQuant record keeps as its scale.
type ScaleRule int32

// The scale rules.
const (
	ScaleNorm         ScaleRule = sys.ScaleNorm         // The vector's length, as published.
	ScaleUnbiased     ScaleRule = sys.ScaleUnbiased     // Dot products do not shrink, as in pages.
	ScaleLeastSquares ScaleRule = sys.ScaleLeastSquares // The least error.
)

// CodecOptions are those of [Context.NewCodec]. Only FibQuant formats read them.
type CodecOptions struct {
	Seed        uint64 // Chooses the rotation.
	ScaleRule   ScaleRule
	SearchGains bool  // Try three gains and keep the best, as pages do for keys.
	Restarts    int32 // Lloyd-Max restarts for "fib(k,N)".
	Iterations  int32 // Lloyd-Max iterations in each. None keeps the starting codebook.
}

// CodecInfo is what [Codec.Info] reports.
type CodecInfo struct {
	Dim         int // Values in a vector.
	RecordBytes int // Bytes in an encoded vector, its scale included.
	BlockSize   int // k; 0 unless the format is FibQuant.
	Codewords   int // N; 0 unless the format is FibQuant.
}

// Codec is one format at one vector size.
type Codec handle

// NewCodec makes a codec for a format such as "fib4", "fib(4,32)" or "fp8".
func (context *Context) NewCodec(format string, dim int, options *CodecOptions) (_ *Codec, err error) {
	c := begin()
	defer c.end(&err)
	if options == nil {
		options = &CodecOptions{}
	}
	raw := sized(c, sys.CodecOptions{
		Seed:        options.Seed,
		ScaleRule:   int32(options.ScaleRule),
		SearchGains: int32(flag(options.SearchGains, 1)),
		Restarts:    options.Restarts,
		Iterations:  options.Iterations,
	})
	made := newValue[*sys.Codec](c)
	c.check(sys.CodecCreate(c.context(context), c.text("format", format), int64(dim), raw, made))
	return c.adoptCodec(*made), nil
}

func (c *call) adoptCodec(raw *sys.Codec) *Codec {
	return (*Codec)(c.adopt(unsafe.Pointer(raw), func(p unsafe.Pointer) { sys.CodecDestroy((*sys.Codec)(p)) }))
}

func (c *call) codec(codec *Codec) *sys.Codec {
	return (*sys.Codec)(c.use("codec", (*handle)(codec)))
}

// Close frees the codec.
func (codec *Codec) Close() error { return (*handle)(codec).close() }

// Info describes the codec.
func (codec *Codec) Info() (_ CodecInfo, err error) {
	c := begin()
	defer c.end(&err)
	raw := sized(c, sys.CodecInfo{})
	c.check(sys.CodecGetInfo(c.codec(codec), raw))
	return CodecInfo{
		Dim:         int(raw.Dim),
		RecordBytes: int(raw.RecordBytes),
		BlockSize:   int(raw.BlockSize),
		Codewords:   int(raw.Codewords),
	}, nil
}

// Codebook copies the [Codewords, BlockSize] codebook. It is nil unless the format is FibQuant.
func (codec *Codec) Codebook() (_ []float32, err error) {
	c := begin()
	defer c.end(&err)
	raw, info := c.codec(codec), sized(c, sys.CodecInfo{})
	c.check(sys.CodecGetInfo(raw, info))
	return slices.Clone(unsafe.Slice(sys.CodecCodebook(raw), info.Codewords*info.BlockSize)), nil
}

// Encode writes [count, dim] floats as [count, RecordBytes] bytes.
func (codec *Codec) Encode(vectors, records Tensor) (err error) {
	c := begin()
	defer c.end(&err)
	c.check(sys.CodecEncode(c.codec(codec), c.tensor("vectors", &vectors), c.tensor("records", &records), c.stream()))
	return nil
}

// Decode writes [count, RecordBytes] bytes as [count, dim] floats.
func (codec *Codec) Decode(records, vectors Tensor) (err error) {
	c := begin()
	defer c.end(&err)
	c.check(sys.CodecDecode(c.codec(codec), c.tensor("records", &records), c.tensor("vectors", &vectors), c.stream()))
	return nil
}

// Rotate applies a FibQuant codec's rotation to [count, dim] floats.
func (codec *Codec) Rotate(vectors, rotated Tensor) error { return codec.turn(vectors, 0, rotated) }

// Unrotate undoes [Codec.Rotate].
func (codec *Codec) Unrotate(rotated, vectors Tensor) error { return codec.turn(rotated, 1, vectors) }

func (codec *Codec) turn(input Tensor, inverse int32, output Tensor) (err error) {
	c := begin()
	defer c.end(&err)
	c.check(sys.CodecRotate(c.codec(codec), c.tensor("the input", &input), inverse,
		c.tensor("the output", &output), c.stream()))
	return nil
}
