package tokenizer

import (
	"bytes"
	"errors"
	"fmt"
	"hash/maphash"
	"io/fs"
)

var errChanged = errors.New("the file changed while it was read, or holds this member twice")

// index is an open-addressed hash table of positions in some other array. A
// slot holds the position plus one, so that zero means empty.
type index []int32

// indexSlots keeps the table under two thirds full.
func indexSlots(entries int) int { return entries + entries/2 + 1 }

func (x index) home(hash uint64) int { return int((hash >> 32) * uint64(len(x)) >> 32) }

func (x index) next(slot int) int {
	slot++
	if slot == len(x) {
		return 0
	}
	return slot
}

// vocab maps tokens, spelled as in tokenizer.json, to ids and back. It holds no
// pointers per token, so the collector has nothing to walk.
type vocab struct {
	arena   []byte
	start   []uint32 // It is indexed by id.
	length  []uint16 // It is indexed by id, and is 0 for an id that no token has.
	index   index
	seed    maphash.Seed
	count   int   // This is the reference's count, from which it numbers added tokens.
	empty   int32 // This is the id of the token with no bytes, or noToken.
	longest int   // The longest token has this many bytes.
}

func vocabFootprint(c counts) int64 {
	return int64(c.bytes) + 6*int64(c.ids) + 4*int64(indexSlots(c.tokens))
}

// loadVocab also shows each entry to visit, unless that is nil.
func loadVocab(files fs.FS, c counts, visit func(entry) error) (*vocab, error) {
	v := &vocab{
		arena:  make([]byte, 0, c.bytes),
		start:  make([]uint32, c.ids),
		length: make([]uint16, c.ids),
		index:  make(index, indexSlots(c.tokens)),
		seed:   maphash.MakeSeed(),
		empty:  noToken,
	}
	err := scanVocab(files, c.format, func(e entry) error {
		v.count++
		if v.count > c.tokens || int(e.id) >= c.ids {
			return errChanged
		}
		if visit != nil {
			if err := visit(e); err != nil {
				return err
			}
		}
		slot := v.slot(e.token)
		earlier := v.index[slot] - 1
		// In a list, a token that comes again takes the later id.
		if c.format == lines && earlier != noToken {
			v.length[earlier] = 0
		}
		if c.format == lines && (earlier != noToken || v.empty != noToken && len(e.token) == 0) {
			v.count--
		}
		if len(e.token) == 0 {
			v.empty = e.id
			return nil
		}
		if v.length[e.id] != 0 || earlier != noToken && (c.format == idObject || c.format == ranks) {
			return fmt.Errorf("token %.40q or its id %d appears twice", e.token, e.id)
		}
		v.start[e.id] = uint32(len(v.arena))
		v.length[e.id] = uint16(len(e.token))
		v.index[slot] = e.id + 1
		v.arena = append(v.arena, e.token...)
		v.longest = max(v.longest, len(e.token))
		return nil
	})
	return v, err
}

// token returns nil for an id outside the vocabulary.
func (v *vocab) token(id int32) []byte {
	if id < 0 || int(id) >= len(v.start) || v.length[id] == 0 && id != v.empty {
		return nil
	}
	return v.arena[v.start[id]:][:v.length[id]]
}

// slot returns where token is in the index, or where it would go.
func (v *vocab) slot(token []byte) int {
	slot := v.index.home(maphash.Bytes(v.seed, token))
	for v.index[slot] != 0 && !bytes.Equal(v.token(v.index[slot]-1), token) {
		slot = v.index.next(slot)
	}
	return slot
}

// find returns noToken and false for a token outside the vocabulary.
func (v *vocab) find(token []byte) (int32, bool) {
	id := v.index[v.slot(token)] - 1
	return id, id != noToken
}

const noToken = -1
