package kvsift

import (
	"slices"
	"unsafe"

	"kvsift/sys"
)

// SaveOptions are those of the calls that save.
type SaveOptions struct {
	Model    string            // Names the weights that made the keys.
	Adapter  string            // Names any adapter.
	Metadata map[string]string // The caller's own. No key begins with "kvsift.".
	TokenIDs []int32           // Ids to keep with the pages.
	Start    int               // Leaves out a sequence's pages before this token, for a load onto that prefix.
	Progress Progress
	Stream   *Stream // To follow and wait for; by default, the default one.
}

func (c *call) saveOptions(options *SaveOptions) *sys.SaveOptions {
	if options == nil {
		return nil
	}
	metadata := newList[sys.Metadata](c, len(options.Metadata))[:0]
	for key, value := range options.Metadata {
		metadata = append(metadata, sys.Metadata{Key: c.text("a key", key), Value: c.text("a value", value)})
	}
	raw := sized(c, sys.SaveOptions{
		Model:         c.text("Model", options.Model),
		Adapter:       c.text("Adapter", options.Adapter),
		Metadata:      unsafe.SliceData(metadata),
		MetadataCount: int64(len(metadata)),
		TokenIDs:      pinned(c, options.TokenIDs),
		TokenCount:    int64(len(options.TokenIDs)),
		Start:         int64(options.Start),
	})
	if options.Stream != nil {
		c.on(options.Stream)
	}
	raw.Progress, raw.ProgressData = c.progress(options.Progress)
	return raw
}

// serialise asks for the size, and then appends the bytes.
func (c *call) serialise(to []byte, save func(buffer unsafe.Pointer, capacity int64, size *int64) *sys.Error) []byte {
	size := newValue[int64](c)
	c.check(save(nil, 0, size))
	bytes := slices.Grow(to, int(*size))[:len(to)+int(*size)]
	c.check(save(unsafe.Pointer(pinned(c, bytes[len(to):])), *size, size))
	return bytes
}

// Save writes the sequence to a file, atomically and durably. See [sys.SequenceSave].
func (s *Sequence) Save(path string, options *SaveOptions) (err error) {
	c := begin()
	defer c.end(&err)
	c.check(sys.SequenceSave(c.sequence(s, toRead), c.text("path", path), c.saveOptions(options), c.stream()))
	return nil
}

// Bytes gives what [Sequence.Save] would write.
func (s *Sequence) Bytes(options *SaveOptions) ([]byte, error) { return s.AppendBytes(nil, options) }

// AppendBytes appends those bytes to a slice, which is quicker if the slice has room.
func (s *Sequence) AppendBytes(to []byte, options *SaveOptions) (_ []byte, err error) {
	c := begin()
	defer c.end(&err)
	raw, rawOptions := c.sequence(s, toRead), c.saveOptions(options)
	return c.serialise(to, func(buffer unsafe.Pointer, capacity int64, size *int64) *sys.Error {
		return sys.SequenceSaveToMemory(raw, buffer, capacity, rawOptions, c.stream(), size)
	}), nil
}

// Save writes an index that is not a view of a sequence's to a file, atomically and durably.
func (index *Index) Save(path string, options *SaveOptions) (err error) {
	c := begin()
	defer c.end(&err)
	c.check(sys.IndexSave(c.index(index), c.text("path", path), c.saveOptions(options), c.stream()))
	return nil
}

// Bytes gives what [Index.Save] would write.
func (index *Index) Bytes(options *SaveOptions) ([]byte, error) {
	return index.AppendBytes(nil, options)
}

// AppendBytes appends those bytes to a slice, which is quicker if the slice has room.
func (index *Index) AppendBytes(to []byte, options *SaveOptions) (_ []byte, err error) {
	c := begin()
	defer c.end(&err)
	raw, rawOptions := c.index(index), c.saveOptions(options)
	return c.serialise(to, func(buffer unsafe.Pointer, capacity int64, size *int64) *sys.Error {
		return sys.IndexSaveToMemory(raw, buffer, capacity, rawOptions, c.stream(), size)
	}), nil
}
