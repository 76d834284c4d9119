package schedule

import "github.com/sluice/sluice/internal/device"

// EntryHeap bounds the heap that a scheduler spends on each entry of a pool, with the scores of a page.
const EntryHeap = 384

// idleReserve is how many unused entries keep their contents, in case a later
// prompt starts the same way, while untouched entries remain. Beyond that, reusing
// an entry is cheaper than making more memory resident.
const idleReserve = 128

// A prefix names the tokens of a full page, and all before them. So it names what a page or a window
// page holds for those tokens, and the state that a slot holds after them.
type prefix struct {
	before uint64 // This is the serial of the previous page's contents, or the root of a text.
	tokens [device.PageTokens]int32
}

// A text is the tokens that name a sequence's pages.
type text struct {
	root   uint64 // This stands before the first page.
	tokens []int32
}

// The rings of idle entries, each in the order in which they are taken.
const (
	ordinary = iota
	kept     // Rows are known to go on from these, so they are taken last.
	rings
)

type entry struct {
	users      int32
	prev, next int32  // These are indexes in the table, which link its ring while it is idle.
	ring       int32  // This is also the index of that ring's head.
	serial     uint64 // This numbers the contents if they have a prefix, and is otherwise 0.
	prefix     prefix
}

// A pool counts the users of each entry, and finds entries by their contents.
type pool struct {
	table   []entry // The heads of the rings come first.
	limit   int
	reserve int // New sequences leave up to this many kept entries alone.
	idle    [rings]int
	serials uint64
	holder  map[prefix]int32
}

func newPool(limit, reserve int) pool {
	heads := []entry{ordinary: {}, kept: {prev: kept, next: kept}}
	return pool{table: heads, limit: limit, reserve: reserve, holder: map[prefix]int32{}}
}

func (p *pool) at(id int32) *entry { return &p.table[id+rings] }
func (p *pool) untouched() int     { return p.limit - (len(p.table) - rings) }
func (p *pool) available() int     { return p.idle[ordinary] + p.idle[kept] + p.untouched() }

// spare is how many entries may be promised to a new sequence.
func (p *pool) spare() int { return p.available() - min(p.idle[kept], p.reserve) }

// free is how many entries guesses may take. They leave the last kept entry alone, even in a pool with no reserve.
func (p *pool) free() int { return p.available() - min(p.idle[kept], max(p.reserve, 1)) }

// take returns an available entry, for new contents.
func (p *pool) take() int32 {
	idle, oldest := p.idle[ordinary], p.table[ordinary].next-rings
	if p.untouched() > 0 && (idle == 0 || idle <= idleReserve && p.at(oldest).serial != 0) {
		p.table = append(p.table, entry{users: 1})
		return int32(len(p.table) - 1 - rings)
	}
	if idle == 0 {
		oldest = p.table[kept].next - rings
	}
	p.use(oldest)
	p.forget(oldest)
	return oldest
}

// forget takes the name from an entry that is in use.
func (p *pool) forget(id int32) {
	e := p.at(id)
	if e.serial != 0 && p.holder[e.prefix] == id {
		delete(p.holder, e.prefix)
	}
	e.serial = 0
	e.ring = ordinary
}

func (p *pool) use(id int32) {
	e := p.at(id)
	e.users++
	if e.users == 1 {
		p.table[e.prev].next, p.table[e.next].prev = e.next, e.prev
		p.idle[e.ring]--
	}
}

// release puts an entry that falls idle last in line to be taken or, if nothing
// can find it again, first.
func (p *pool) release(id int32) {
	e := p.at(id)
	e.users--
	if e.users > 0 {
		return
	}
	e.prev, e.next = p.table[e.ring].prev, e.ring
	if e.serial == 0 {
		e.prev, e.next = e.ring, p.table[e.ring].next
	}
	p.table[e.prev].next, p.table[e.next].prev = id+rings, id+rings
	p.idle[e.ring]++
}

// publish lets an entry that is in use be found by its contents. It takes the place of any other with
// the same, which is older and may be taken sooner.
func (p *pool) publish(id int32, name prefix) {
	e := p.at(id)
	e.prefix = name
	twin, ok := p.holder[name]
	p.holder[name] = id
	if !ok {
		p.serials++
		e.serial = p.serials
		return
	}
	e.serial = p.at(twin).serial
	if p.at(twin).ring == kept {
		p.use(twin)
		p.at(twin).ring = ordinary
		p.release(twin)
		e.ring = kept
	}
}

// keep publishes an entry, and has it outlast all ordinary ones.
func (p *pool) keep(id int32, name prefix) {
	p.publish(id, name)
	p.at(id).ring = kept
}

// prefixAfter names the page that follows held in a text.
func (p *pool) prefixAfter(held []int32, t text) prefix {
	name := prefix{before: t.root, tokens: [device.PageTokens]int32(t.tokens[len(held)*device.PageTokens:])}
	if len(held) > 0 {
		name.before = p.at(held[len(held)-1]).serial
	}
	return name
}

// match appends and uses the pages that already hold the start of a text.
func (p *pool) match(held []int32, t text) []int32 {
	for len(held) < len(t.tokens)/device.PageTokens {
		id, ok := p.holder[p.prefixAfter(held, t)]
		if !ok {
			break
		}
		p.use(id)
		held = append(held, id)
	}
	return held
}
