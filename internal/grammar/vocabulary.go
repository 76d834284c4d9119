package grammar

import (
	"bytes"
	"cmp"
	"math"
	"slices"
	"unicode/utf8"
	"unsafe"
)

// A Vocabulary is a model's tokens.
type Vocabulary struct {
	Size int
	// Append appends a token's bytes, or nothing if it must never be written.
	Append func(dst []byte, id int32) []byte
	// Stops end a text. They are allowed only after a value that could also go on, as 12 could.
	Stops []int32
}

const (
	longestToken = math.MaxUint8 // A token of more bytes is never allowed.
	longestPlain = 32            // A token of more characters does not count as plain.
)

// A mask has bit id%64 of word id/64 set for each token that it allows.
type mask []uint64

func (m mask) allow(id int32) { m[id/64] |= 1 << (id % 64) }

// MaskWith returns a copy of a mask that allows some more of its vocabulary's tokens.
func MaskWith(allowed []uint64, more []int32) []uint64 {
	m := mask(slices.Clone(allowed))
	for _, id := range more {
		m.allow(id)
	}
	return m
}

// Tokens is a vocabulary, arranged for making masks. It never changes, so guides may share it.
//
// Nearly every token is plain: whole characters that need no escape. Inside a
// string, where a walk could rule out almost nothing, only their length matters.
// So they have masks ready, and the walk is left with the few others.
type Tokens struct {
	size          int
	stops         []int32
	plain, others trie
	plainUpTo     [longestPlain + 1]mask // Mask n allows the plain tokens of up to n characters.
	longest       int                    // The longest token has this many bytes.
	single        [256]bool              // These bytes are each a token alone.
}

// A trie lists its branches depth first. Tokens with equal bytes are siblings.
type trie []branch

type branch struct {
	c, depth byte
	token    int32 // This is the token that ends here, or nowhere.
	after    int32 // This is the index of the next branch that is not below this one.
}

// Footprint bounds the heap that t holds.
func (t *Tokens) Footprint() int64 {
	const rounding = 16 << 10
	return int64(rounding + len(t.plainUpTo)*t.maskBytes() + (len(t.plain)+len(t.others))*int(unsafe.Sizeof(branch{})))
}

// AllButStops returns a new mask for text that no grammar holds, and that must not end yet.
func (t *Tokens) AllButStops() []uint64 {
	m := make(mask, len(t.plainUpTo[0]))
	for word := range m {
		m[word] = math.MaxUint64 >> max(64*(word+1)-t.size, 0)
	}
	for _, id := range t.stops {
		m[id/64] &^= 1 << (id % 64)
	}
	return m
}

// maskBytes allows for the allocator, which rounds up by an eighth or to whole pages.
func (t *Tokens) maskBytes() int {
	bytes := 9*len(t.plainUpTo[0]) + 16
	if bytes > 32<<10 {
		bytes += 4 << 10
	}
	return bytes
}

// Arrange prepares a vocabulary for guides.
func Arrange(v Vocabulary) *Tokens {
	outside := func(id int32) bool { return id < 0 || int(id) >= v.Size }
	t := &Tokens{size: v.Size, stops: slices.DeleteFunc(slices.Clone(v.Stops), outside)}
	for i := range t.plainUpTo {
		t.plainUpTo[i] = make(mask, (v.Size+63)/64)
	}
	var spellings []byte
	var plain, others []int32
	starts := make([]int32, v.Size+1)
	spelling := func(id int32) []byte { return spellings[starts[id]:starts[id+1]] }
	for id := range int32(v.Size) {
		spellings = v.Append(spellings, id)
		starts[id+1] = int32(len(spellings))
		text := spelling(id)
		if len(text) == 0 || len(text) > longestToken || slices.Contains(v.Stops, id) {
			continue
		}
		t.longest = max(t.longest, len(text))
		if len(text) == 1 {
			t.single[text[0]] = true
		}
		n := utf8.RuneCount(text)
		if n > longestPlain || !utf8.Valid(text) || slices.ContainsFunc(text, needsEscape) {
			others = append(others, id)
			continue
		}
		plain = append(plain, id)
		for _, m := range t.plainUpTo[n:] {
			m.allow(id)
		}
	}
	t.plain = newTrie(plain, spelling)
	t.others = newTrie(others, spelling)
	return t
}

func needsEscape(c byte) bool { return c < ' ' || c == '"' || c == '\\' }

func newTrie(ids []int32, spelling func(int32) []byte) trie {
	slices.SortFunc(ids, func(a, b int32) int { return cmp.Or(bytes.Compare(spelling(a), spelling(b)), int(a-b)) })
	// shared counts the branches that a token takes over from the one before. Its last is always its own.
	shared := func(i int) (n int) {
		if i > 0 {
			a, b := spelling(ids[i-1]), spelling(ids[i])
			for n < len(a) && n < len(b)-1 && a[n] == b[n] {
				n++
			}
		}
		return n
	}
	size := 0
	for i, id := range ids {
		size += len(spelling(id)) - shared(i)
	}
	t := make(trie, 0, size)
	var path []int
	for i, id := range ids {
		n := shared(i)
		for _, left := range path[n:] {
			t[left].after = int32(len(t))
		}
		path = path[:n]
		for _, c := range spelling(id)[n:] {
			t = append(t, branch{c: c, depth: byte(len(path)), token: nowhere, after: int32(size)})
			path = append(path, len(t)-1)
		}
		t[len(t)-1].token = id
	}
	return t
}
