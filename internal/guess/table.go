package guess

import (
	"iter"
	"math/bits"
	"unsafe"
)

// orders is the lengths of the contexts that a table keeps.
var orders = [...]int{1, 2, 3, 5}

// A table remembers which token has mostly followed each context. A new context takes the place of any
// other with its index, so the table never grows.
type table []entry

type entry struct {
	token int32
	check uint16 // These bits of the context's hash tell it from others with its index.
	// The context has come seen times. Token has followed it lead more times than it has been contradicted.
	seen, lead uint8
}

// maxSeen is where the counts are halved, so that they follow a change in the outputs.
const maxSeen = 32

func newTable(bytes int) table { return make(table, bytes/int(unsafe.Sizeof(entry{}))) }

// places visits, for each order, the entry of the context that ends some tokens, until visit returns false.
func (t table) places(tokens []int32, visit func(order int, e *entry, check uint16) bool) {
	hash, length := uint64(0), 0
	for order := 0; order < len(orders) && orders[order] <= len(tokens) && len(t) > 0; order++ {
		for ; length < orders[order]; length++ {
			hash = (hash + uint64(tokens[len(tokens)-1-length]) + 1) * 0x9e3779b97f4a7c15
			hash ^= hash >> 29
		}
		index, _ := bits.Mul64(hash, uint64(len(t)))
		if !visit(order, &t[index], uint16(hash)) {
			return
		}
	}
}

// lookUp yields the entries of the contexts that end some tokens, with the indexes of their orders.
func (t table) lookUp(tokens []int32) iter.Seq2[int, entry] {
	return func(yield func(int, entry) bool) {
		t.places(tokens, func(order int, e *entry, check uint16) bool {
			return e.seen == 0 || e.check != check || yield(order, *e)
		})
	}
}

// add counts a token that has followed some others. It is Boyer and Moore's vote for a majority.
func (t table) add(tokens []int32, next int32) {
	t.places(tokens, func(_ int, e *entry, check uint16) bool {
		if e.check != check {
			*e = entry{check: check}
		}
		switch {
		case e.token == next:
			e.lead++
		case e.lead == 0:
			e.token, e.lead = next, 1
		default:
			e.lead--
		}
		e.seen++
		if e.seen == maxSeen {
			e.seen, e.lead = e.seen/2, e.lead/2
		}
		return true
	})
}

// shares is the grades of an entry's lead, as a part of the times that it has been seen.
const shares = 5

// grade is from 1 to 25, for how often the context has come and how clearly its token leads.
func (e entry) grade() uint8 {
	return 1 + shares*uint8(bits.Len8(e.seen)-1) + (shares-1)*e.lead/e.seen
}

// outputsPrior is the weight of a grade before anything has been learnt.
func outputsPrior(grade int) float64 {
	if grade == 0 {
		return 0
	}
	often, share := (grade-1)/shares, (grade-1)%shares
	return 0.1 * float64((often+2)*share)
}
