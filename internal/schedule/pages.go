package schedule

import "github.com/sluice/sluice/internal/device"

// PageHeap bounds the heap that a scheduler spends on each page.
const PageHeap = 384

// idleReserve is how many unused pages keep their contents, in case a later
// prompt starts the same way, while untouched pages remain. Beyond that, reusing
// a page is cheaper than making more memory resident.
const idleReserve = 128

// A prefix names the contents of a full page: its tokens, and all before them.
type prefix struct {
	before uint64 // This is the serial of the previous page's contents, or 0 for a first page.
	tokens [device.PageTokens]int32
}

type page struct {
	users      int32
	prev, next int32  // These link the ring of idle pages, whose head is at index 0.
	serial     uint64 // This numbers the contents if they have a prefix, and is otherwise 0.
	prefix     prefix
}

// pages counts the users of each page, and finds pages by their contents. Page
// n is at index n+1 of table.
type pages struct {
	table   []page
	limit   int
	idle    int
	serials uint64
	holder  map[prefix]int32
}

func newPages(limit int) pages {
	return pages{table: make([]page, 1), limit: limit, holder: map[prefix]int32{}}
}

func (p *pages) at(id int32) *page { return &p.table[id+1] }
func (p *pages) untouched() int    { return p.limit - (len(p.table) - 1) }
func (p *pages) available() int    { return p.idle + p.untouched() }

// take returns an available page, for new contents.
func (p *pages) take() int32 {
	oldest := p.table[0].next - 1
	if p.untouched() > 0 && (p.idle == 0 || p.idle <= idleReserve && p.at(oldest).serial != 0) {
		p.table = append(p.table, page{users: 1})
		return int32(len(p.table) - 2)
	}
	p.use(oldest)
	g := p.at(oldest)
	if g.serial != 0 && p.holder[g.prefix] == oldest {
		delete(p.holder, g.prefix)
	}
	g.serial = 0
	return oldest
}

func (p *pages) use(id int32) {
	g := p.at(id)
	g.users++
	if g.users == 1 {
		p.table[g.prev].next, p.table[g.next].prev = g.next, g.prev
		p.idle--
	}
}

// release puts a page that falls idle last in line to be taken or, if nothing
// can find it again, first.
func (p *pages) release(id int32) {
	g := p.at(id)
	g.users--
	if g.users > 0 {
		return
	}
	g.prev, g.next = p.table[0].prev, 0
	if g.serial == 0 {
		g.prev, g.next = 0, p.table[0].next
	}
	p.table[g.prev].next, p.table[g.next].prev = id+1, id+1
	p.idle++
}

// prefixAfter names the page that follows held in a sequence of the given tokens.
func (p *pages) prefixAfter(held []int32, tokens []int32) prefix {
	name := prefix{tokens: [device.PageTokens]int32(tokens[len(held)*device.PageTokens:])}
	if len(held) > 0 {
		name.before = p.at(held[len(held)-1]).serial
	}
	return name
}

// match appends and uses the pages that already hold the start of tokens.
func (p *pages) match(held []int32, tokens []int32) []int32 {
	for len(held) < len(tokens)/device.PageTokens {
		id, ok := p.holder[p.prefixAfter(held, tokens)]
		if !ok {
			break
		}
		p.use(id)
		held = append(held, id)
	}
	return held
}

// publish lets match find the last of held, which is full.
func (p *pages) publish(held []int32, tokens []int32) {
	id := held[len(held)-1]
	g := p.at(id)
	g.prefix = p.prefixAfter(held[:len(held)-1], tokens)
	if twin, ok := p.holder[g.prefix]; ok {
		g.serial = p.at(twin).serial
		return
	}
	p.serials++
	g.serial = p.serials
	p.holder[g.prefix] = id
}
