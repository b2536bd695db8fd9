package kvsift

import (
	"unsafe"

	"kvsift/sys"
)

// Content is what stands behind a run of placeholder tokens, such as an image.
type Content struct {
	First, Count int
	Hash         [sys.ContentHashBytes]byte // Such as SHA-256. Pad a shorter one with zeros.
}

// Prompt is what some keys and values were computed from. Prompts share pages only if Model,
// Adapter and Salt are each equal, and only as far as their ids and contents are.
type Prompt struct {
	TokenIDs []int32
	Model    string    // Names the weights.
	Adapter  string    // Names any adapter's weights.
	Salt     string    // Keeps tenants apart.
	Contents []Content // In order, and not overlapping.
}

// PrefixUsage is what [Cache.PrefixUsage] reports. The last four count from the cache's making.
type PrefixUsage struct {
	Prefixes       int // Stored prefixes.
	BytesStored    int // In the pages that they hold, each counted once.
	BytesEvictable int // In those that no sequence holds, which are as good as free.
	Lookups        int // Calls of FindPrefix.
	TokensAsked    int // The lengths of their prompts.
	TokensFound    int // The lengths of their hits.
	BytesEvicted   int // Freed for want of room, or by EvictPrefixes.
}

func (c *call) prompt(prompt *Prompt) *sys.Prompt {
	contents := newList[sys.Content](c, len(prompt.Contents))
	for index, each := range prompt.Contents {
		contents[index] = sys.Content{First: int64(each.First), Count: int64(each.Count), Hash: each.Hash}
	}
	return sized(c, sys.Prompt{
		TokenIDs:     pinned(c, prompt.TokenIDs),
		TokenCount:   int64(len(prompt.TokenIDs)),
		Model:        c.text("Model", prompt.Model),
		Adapter:      c.text("Adapter", prompt.Adapter),
		Salt:         c.text("Salt", prompt.Salt),
		Contents:     unsafe.SliceData(contents),
		ContentCount: int64(len(contents)),
	})
}

// Publish stores the sequence's first tokens for later requests, without a copy. It returns the
// length of the hit that the prompt now gives. See [sys.PrefixPublish].
func (s *Sequence) Publish(prompt Prompt) (_ int, err error) {
	c := begin()
	defer c.end(&err)
	length := newValue[int64](c)
	c.check(sys.PrefixPublish(c.sequence(s, toRead), c.prompt(&prompt), length))
	return int(*length), nil
}

// FindPrefix makes a sequence of the longest stored prefix of a prompt, and returns it with its
// length. Without a hit it is empty. See [sys.PrefixFind].
func (cache *Cache) FindPrefix(prompt Prompt) (_ *Sequence, _ int, err error) {
	c := begin()
	defer c.end(&err)
	length, made := newValue[int64](c), newValue[*sys.Sequence](c)
	c.check(sys.PrefixFind(c.cache(cache), c.prompt(&prompt), length, made))
	return c.adoptSequence(*made), int(*length), nil
}

// PrefixLength is the length that [Cache.FindPrefix] would give. It does not count as a use.
func (cache *Cache) PrefixLength(prompt Prompt) (_ int, err error) {
	c := begin()
	defer c.end(&err)
	length := newValue[int64](c)
	c.check(sys.PrefixFind(c.cache(cache), c.prompt(&prompt), length, nil))
	return int(*length), nil
}

// EvictPrefixes frees that many bytes of the least recently used pages that no sequence holds, or
// as many as there are. It returns how much it freed.
func (cache *Cache) EvictPrefixes(bytes int) (_ int, err error) {
	c := begin()
	defer c.end(&err)
	freed := newValue[int64](c)
	c.check(sys.PrefixEvict(c.cache(cache), int64(bytes), freed))
	return int(*freed), nil
}

// ClearPrefixes forgets every prefix, as after a change of weights. Sequences keep their pages.
func (cache *Cache) ClearPrefixes() (err error) {
	c := begin()
	defer c.end(&err)
	c.check(sys.PrefixClear(c.cache(cache)))
	return nil
}

// PrefixUsage reports what the prefix store holds and how it has served.
func (cache *Cache) PrefixUsage() (_ PrefixUsage, err error) {
	c := begin()
	defer c.end(&err)
	raw := sized(c, sys.PrefixUsage{})
	c.check(sys.PrefixGetUsage(c.cache(cache), raw))
	return PrefixUsage{
		Prefixes:       int(raw.Prefixes),
		BytesStored:    int(raw.BytesStored),
		BytesEvictable: int(raw.BytesEvictable),
		Lookups:        int(raw.Lookups),
		TokensAsked:    int(raw.TokensAsked),
		TokensFound:    int(raw.TokensFound),
		BytesEvicted:   int(raw.BytesEvicted),
	}, nil
}
