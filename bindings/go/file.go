package kvsift

import (
	"unsafe"

	"kvsift/sys"
)

// FileKind says what a file holds.
type FileKind int32

// The kinds of file.
const (
	FileSequence FileKind = sys.FileSequence // Every layer of a sequence.
	FileIndex    FileKind = sys.FileIndex    // An index over a set of keys, with any values.
)

// FileInfo is what [File.Info] reports. The text may hold control characters.
type FileInfo struct {
	Kind           FileKind
	Version        int               // Of the format.
	Bytes          int               // The whole file's.
	PageBytes      int               // How much of a cache's capacity its pages take.
	Tokens         int               // The longest layer's length.
	Model, Adapter string            // As saved.
	Metadata       map[string]string // As saved.
	TokenCount     int               // How many token ids were saved.
	Layers         string            // A JSON array of each layer's shape, formats and length.
	RecentFormat   string            // The type of a sequence's unsealed pages.
	Seed           uint64            // Chose the rotation.
	Start          int               // A partial file's; 0 if it is whole.
}

// LoadOptions are those of the calls that load.
type LoadOptions struct {
	Model, Adapter string // Each must equal the file's.
	Progress       Progress
	Stream         *Stream   // To follow and wait for; by default, the default one.
	Onto           *Sequence // The prefix that a partial file was saved after, whose pages are shared.
}

// File is a saved sequence or index, open for reading.
type File handle

// OpenFile opens a file, and checks its header and its size. It reads no page.
func OpenFile(path string) (_ *File, err error) {
	c := begin()
	defer c.end(&err)
	made := newValue[*sys.File](c)
	c.check(sys.FileOpen(c.text("path", path), made))
	return (*File)(c.adopt(unsafe.Pointer(*made), func(p unsafe.Pointer) { sys.FileDestroy((*sys.File)(p)) })), nil
}

// OpenBytes opens a file that is in memory. The bytes are not copied, and must not change until it
// is closed.
func OpenBytes(bytes []byte) (_ *File, err error) {
	c := begin()
	defer c.end(&err)
	made := newValue[*sys.File](c)
	c.check(sys.FileOpenMemory(unsafe.Pointer(pinned(c, bytes)), int64(len(bytes)), made))
	c.isKept = true
	return (*File)(c.adopt(unsafe.Pointer(*made), func(p unsafe.Pointer) {
		sys.FileDestroy((*sys.File)(p))
		c.release()
	})), nil
}

func (c *call) file(file *File) *sys.File { return (*sys.File)(c.use("file", (*handle)(file))) }

// Close closes the file. What was loaded from it does not need it.
func (file *File) Close() error { return (*handle)(file).close() }

// Info describes the file.
func (file *File) Info() (_ FileInfo, err error) {
	c := begin()
	defer c.end(&err)
	raw := sized(c, sys.FileInfo{})
	c.check(sys.FileGetInfo(c.file(file), raw))
	metadata := make(map[string]string, raw.MetadataCount)
	for _, item := range unsafe.Slice(raw.Metadata, raw.MetadataCount) {
		metadata[goText(item.Key)] = goText(item.Value)
	}
	return FileInfo{
		Kind:         FileKind(raw.Kind),
		Version:      int(raw.Version),
		Bytes:        int(raw.Bytes),
		PageBytes:    int(raw.PageBytes),
		Tokens:       int(raw.Tokens),
		Model:        goText(raw.Model),
		Adapter:      goText(raw.Adapter),
		Metadata:     metadata,
		TokenCount:   int(raw.TokenCount),
		Layers:       goText(raw.Layers),
		RecentFormat: goText(raw.RecentFormat),
		Seed:         raw.Seed,
		Start:        int(raw.Start),
	}, nil
}

// TokenIDs reads the token ids that were saved.
func (file *File) TokenIDs() (_ []int32, err error) {
	c := begin()
	defer c.end(&err)
	raw, info := c.file(file), sized(c, sys.FileInfo{})
	c.check(sys.FileGetInfo(raw, info))
	ids := make([]int32, info.TokenCount)
	c.check(sys.FileReadTokenIDs(raw, pinned(c, ids), info.TokenCount))
	return ids, nil
}

// Verify checks every checksum and every page's contents, as loading does, in little memory.
// progress may be nil.
func (file *File) Verify(progress Progress) (err error) {
	c := begin()
	defer c.end(&err)
	hear, data := c.progress(progress)
	c.check(sys.FileVerify(c.file(file), hear, data))
	return nil
}

func (c *call) loadOptions(options *LoadOptions) *sys.LoadOptions {
	if options == nil {
		return nil
	}
	raw := sized(c, sys.LoadOptions{Model: c.text("Model", options.Model), Adapter: c.text("Adapter", options.Adapter)})
	if options.Stream != nil {
		c.on(options.Stream)
	}
	if options.Onto != nil {
		raw.Onto = c.sequence(options.Onto, toRead)
	}
	raw.Progress, raw.ProgressData = c.progress(options.Progress)
	return raw
}

// Load makes a sequence from a file that was saved from a cache with the same layers and seed.
func (cache *Cache) Load(file *File, options *LoadOptions) (_ *Sequence, err error) {
	c := begin()
	defer c.end(&err)
	made := newValue[*sys.Sequence](c)
	c.check(sys.SequenceLoad(c.cache(cache), c.file(file), c.loadOptions(options), c.stream(), made))
	return c.adoptSequence(*made), nil
}

// MoveOptions are those of [Sequence.MoveTo].
type MoveOptions struct {
	Onto        *Sequence // Of the new cache. Its pages are shared where they equal the sequence's.
	Stream      *Stream   // To follow and wait for on the sequence's device; by default, the default one.
	CacheStream *Stream   // The same on the new cache's device.
}

// MoveTo moves the sequence to a cache that could load it, such as from a GPU's to the CPU's.
func (s *Sequence) MoveTo(cache *Cache, options *MoveOptions) (err error) {
	c := begin()
	defer c.end(&err)
	if options == nil {
		options = &MoveOptions{}
	}
	raw := c.sequence(s, toChange)
	var onto *sys.Sequence
	if options.Onto != nil {
		onto = c.sequence(options.Onto, toRead)
	}
	var streams [2]unsafe.Pointer
	for index, stream := range []*Stream{options.Stream, options.CacheStream} {
		if c.target = nil; stream != nil {
			c.on(stream)
		}
		streams[index] = c.stream()
	}
	c.check(sys.SequenceMove(raw, c.cache(cache), onto, streams[0], streams[1]))
	s.host = cache.host
	return nil
}

// NewCacheForFile makes an empty cache with the layers of the one that saved a sequence. Options
// that are left out take the file's values, and MaxTokens its length.
func (context *Context) NewCacheForFile(file *File, options CacheOptions) (_ *Cache, err error) {
	c := begin()
	defer c.end(&err)
	made := newValue[*sys.Cache](c)
	c.check(sys.CacheCreateForFile(c.context(context), c.file(file), c.cacheOptions(&options), made))
	return c.adoptCache(*made), nil
}

// LoadIndex makes an index with a file's codes, codebook and rotation.
func (context *Context) LoadIndex(file *File, options *LoadOptions) (_ *Index, err error) {
	c := begin()
	defer c.end(&err)
	made := newValue[*sys.Index](c)
	c.check(sys.IndexLoad(c.context(context), c.file(file), c.loadOptions(options), c.stream(), made))
	return c.adoptIndex(*made, nil), nil
}
