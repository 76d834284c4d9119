package gguf

import (
	"bytes"
	"cmp"
	"fmt"
	"hash/maphash"
	"math"
	"slices"
	"unicode/utf8"
)

// Finding a piece's merges takes the square of its length.
const (
	maxPieceBytes    = 1 << 9
	maxAllPieceBytes = 16 << 20 // This is eight times Gemma's.
	maxTiedMerges    = 1 << 20
)

// pieceTable holds the pieces that take part in merges. A map of strings would
// be several times the size.
type pieceTable struct {
	text   []byte
	ends   []int32
	scores []float32
	seed   maphash.Seed
	index  []int32 // Each slot of this open-addressed table is a piece's number plus one.
}

func (p *pieceTable) piece(i int32) []byte { return p.text[p.ends[i]:p.ends[i+1]] }

func (p *pieceTable) slot(piece []byte) *int32 {
	for at := maphash.Bytes(p.seed, piece); ; at++ {
		if entry := &p.index[at%uint64(len(p.index))]; *entry == 0 || bytes.Equal(p.piece(*entry-1), piece) {
			return entry
		}
	}
}

// pieceTableBytes bounds the memory of a pieceTable, and of the order of its pieces.
func (v *vocabulary) pieceTableBytes() int64 {
	return min(v.tokens.length-7*v.tokens.count, maxAllPieceBytes) + 20*v.tokens.count
}

func (v *vocabulary) readPieces() (*pieceTable, error) {
	n := v.tokens.count
	p := &pieceTable{
		text:   make([]byte, 0, min(v.tokens.length-7*n, maxAllPieceBytes)),
		ends:   make([]int32, 1, n+1),
		scores: make([]float32, 0, n),
		seed:   maphash.MakeSeed(),
		index:  make([]int32, 2*n+1),
	}
	scores := v.file.items(v.scores)
	read := int64(0)
	var normals, informative bool
	var previous float32
	err := v.each(func(t token) bool {
		scores.skip(uint64(t.id-read), 4)
		score := scores.float32()
		read = t.id + 1
		switch {
		case t.kind != normal && t.kind != userDefined:
			return true
		case len(t.text) > maxPieceBytes || len(p.text) > maxAllPieceBytes:
			scores.fail("token %d is over the limit of %d bytes for one piece or %d MiB for all",
				t.id, maxPieceBytes, maxAllPieceBytes>>20)
		case t.kind == userDefined:
			score = 0 // This is SentencePiece's score, which the converter overwrites.
		default:
			informative = informative || normals && score != previous
			normals = true
			previous = score
		}
		p.text = append(p.text, t.text...)
		p.ends = append(p.ends, int32(len(p.text)))
		p.scores = append(p.scores, score)
		*p.slot(t.text) = int32(len(p.scores))
		return scores.err == nil
	})
	if !informative {
		p.scoreByOrder()
	}
	return p, cmp.Or(err, scores.err)
}

// scoreByOrder restores the scores of a model that was converted without its
// tokenizer.model, and so has one score throughout. SentencePiece numbers its
// pieces from the best down, but Llama 2 and Mistral join runs of spaces last.
func (p *pieceTable) scoreByOrder() {
	for i := range int32(len(p.scores)) {
		p.scores[i] = -float32(i)
		if len(bytes.Trim(p.piece(i), spaceMark)) == 0 {
			p.scores[i] = -math.MaxFloat32
		}
	}
}

// writePieceMerges lists each way to make a piece of two others, in the order
// that transformers gives them: by the piece's score, then longer parts first.
func (v *vocabulary) writePieceMerges(w *writer) {
	if w.err != nil {
		return
	}
	p, err := v.readPieces()
	w.check(err)
	order := make([]int32, len(p.scores))
	for i := range order {
		order[i] = int32(i)
	}
	slices.SortFunc(order, func(a, b int32) int {
		return cmp.Or(cmp.Compare(p.scores[b], p.scores[a]), cmp.Compare(a, b))
	})
	var tied []merge
	for at := 0; at < len(order) && w.err == nil; at++ {
		tied = p.appendMerges(tied, order[at])
		if len(tied) > maxTiedMerges {
			w.check(fmt.Errorf("over %d merges have one score", maxTiedMerges))
		}
		if at+1 < len(order) && p.scores[order[at+1]] == p.scores[order[at]] {
			continue
		}
		slices.SortStableFunc(tied, func(a, b merge) int {
			return cmp.Or(cmp.Compare(b.left, a.left), cmp.Compare(b.right, a.right))
		})
		for _, m := range tied {
			if !w.item() {
				return
			}
			w.buf = append(w.buf, '[')
			w.quote(p.piece(m.piece)[:m.cut])
			w.buf = append(w.buf, ',')
			w.quote(p.piece(m.piece)[m.cut:])
			w.buf = append(w.buf, ']')
		}
		tied = tied[:0]
	}
}

type merge struct {
	piece       int32
	cut         int16 // The left part has this many bytes.
	left, right int16 // The parts have this many characters.
}

func (p *pieceTable) appendMerges(merges []merge, i int32) []merge {
	piece := p.piece(i)
	left := 0
	all := utf8.RuneCount(piece)
	for cut := range piece {
		if !utf8.RuneStart(piece[cut]) {
			continue
		}
		if cut > 0 && *p.slot(piece[:cut]) != 0 && *p.slot(piece[cut:]) != 0 {
			merges = append(merges, merge{i, int16(cut), int16(left), int16(all - left)})
		}
		left++
	}
	return merges
}
