package kvsift_test

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	. "kvsift"
)

func TestASequenceComesBackWithItsLabels(t *testing.T) {
	cache := newCache(newContext())
	sequence, path := filled(cache, 300), filepath.Join(t.TempDir(), "sequence")
	metadata := map[string]string{"user": "é", "empty": "", "third": "3"}
	labels := &SaveOptions{Model: "m", Adapter: "a", Metadata: metadata, TokenIDs: []int32{7, 8}}
	ok(sequence.Save(path, labels))
	equal(t, must(os.ReadFile(path)), must(sequence.Bytes(labels)))
	file := must(OpenFile(path))
	defer file.Close()
	info := must(file.Info())
	equal(t, []any{info.Kind, info.Tokens, info.Model, info.Adapter}, []any{FileSequence, 300, "m", "a"})
	equal(t, info.Metadata, metadata)
	equal(t, must(file.TokenIDs()), labels.TokenIDs)
	fails(t, errorOf(cache.Load(file, nil)), FailedPrecondition, "model")
	equal(t, answer(must(cache.Load(file, &LoadOptions{Model: "m", Adapter: "a"}))), answer(sequence))
	fails(t, errorOf(OpenFile(path+"absent")), fs.ErrNotExist, "absent")
}

func TestAnIndexComesBackAndDamageIsFound(t *testing.T) {
	context, path := newContext(), filepath.Join(t.TempDir(), "index")
	ok(must(context.NewIndex(noise(1, 200, 1, dim).Tensor, none, nil)).Save(path, nil))
	file := must(OpenBytes(must(os.ReadFile(path))))
	runtime.GC() // Only the file holds the bytes.
	bytes := must(must(context.LoadIndex(file, nil)).Bytes(nil))
	equal(t, bytes, must(os.ReadFile(path)))
	equal(t, must(file.TokenIDs()), []int32{})
	bytes[len(bytes)-1] ^= 1
	damaged, err := OpenBytes(bytes)
	if err == nil {
		err = damaged.Verify(nil)
	}
	fails(t, err, DataLoss, "")
	fails(t, errorOf(OpenBytes(nil)), DataLoss, "")
}

func TestProgressIsHeardAndCanCancelOrPanic(t *testing.T) {
	cache := newCache(newContext())
	sequence := filled(cache, 300)
	file := must(OpenBytes(must(sequence.Bytes(nil))))
	ok(sequence.Close())
	isDone := false
	ok(file.Verify(func(done, total int) error {
		isDone = done > 0 && done == total
		return nil
	}))
	equal(t, isDone, true)

	load := func(progress Progress) error { return errorOf(cache.Load(file, &LoadOptions{Progress: progress})) }
	err := load(func(_, _ int) error { return io.ErrClosedPipe })
	fails(t, err, Cancelled, "")
	fails(t, err, io.ErrClosedPipe, "")
	equal(t, panicOf(func() { ok(load(func(_, _ int) error { panic("from progress") })) }), "from progress")
	equal(t, must(cache.Usage()).BytesUsed, 0)
}

func TestARequestIsPreemptedAndMovedToACacheMadeFromItsFile(t *testing.T) {
	cache := newCache(newContext())
	prefix := filled(cache, 640)
	before, request, rows := must(cache.Usage()).BytesUsed, must(prefix.Fork()), noise(9, 100, 1, dim)
	ok(request.Append(0, rows.Tensor, rows.Tensor))
	expected, own := answer(request), must(request.PrivateBytes())
	bytes := must(request.AppendBytes([]byte("kept"), &SaveOptions{Start: 640}))
	ok(request.Close())
	file := must(OpenBytes(bytes[4:]))
	equal(t, []any{string(bytes[:4]), must(file.Info()).Start, must(file.Info()).PageBytes}, []any{"kept", 640, own})
	fails(t, errorOf(cache.Load(file, nil)), FailedPrecondition, "partial")
	request = must(cache.Load(file, &LoadOptions{Onto: prefix}))

	other := must(newContext().NewCacheForFile(file, CacheOptions{}))
	equal(t, must(other.LayerInfo(0)).Index, "fib1")
	ok(request.MoveTo(other, nil))
	equal(t, []any{must(cache.Usage()).BytesUsed, answer(request)}, []any{before, expected})
	ok(request.MoveTo(cache, &MoveOptions{Onto: prefix}))
	equal(t, must(cache.Usage()).BytesUsed, before+own)
	runtime.KeepAlive(prefix)
}
