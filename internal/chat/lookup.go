package chat

import "unicode/utf8"

// attribute is v.name: a method if there is one, or else an item.
func (r *run) attribute(v value, name string) value {
	if m := r.method(v, name); m != nil {
		return m
	}
	return r.member(v, name)
}

// item is v[key]: an item if there is one, or else a method, or else undefined.
func (r *run) item(v, key value) value {
	switch {
	case is(key, anyText):
		return r.member(v, r.text(key))
	case v == nil:
		fail("cannot index an undefined value")
	case is(v, kindMarkup):
		refuse("indexing the result of the safe filter")
	case is(v, kindDict) && is(key, anyKey):
		found, _ := r.lookUp(v.(*dict), r.hash(key))
		return found
	case is(v, anyIndexed) && is(key, kindInt|kindBool):
		return r.index(v, integer(key))
	}
	return nil
}

// member is item for a key that is a string, given without its brackets.
func (r *run) member(v value, name string) value {
	switch v := v.(type) {
	case nil:
		fail("cannot look up %.40s in an undefined value", name)
	case markup:
		refuse("indexing the result of the safe filter")
	case namespace:
		return v[name]
	case *loop:
		return v.attribute(name)
	case *dict:
		if found, ok := r.lookUp(v, name); ok {
			return found
		}
	}
	return r.method(v, name)
}

// lookUp finds a key at the template's request, and notes which message the template is reading.
func (r *run) lookUp(d *dict, hash value) (value, bool) {
	if d.isMessage {
		r.reading = d.number
	}
	v, found := d.values[hash]
	return v, found
}

func (l *loop) attribute(name string) value {
	switch name {
	case "index0":
		return l.index
	case "index":
		return l.index + 1
	case "revindex0":
		return len(l.items) - l.index - 1
	case "revindex":
		return len(l.items) - l.index
	case "length":
		return len(l.items)
	case "first":
		return l.index == 0
	case "last":
		return l.index == len(l.items)-1
	case "previtem":
		return itemAt(l.items, l.index-1)
	case "nextitem":
		return itemAt(l.items, l.index+1)
	case "cycle", "changed", "depth", "depth0":
		refuse("loop.%s", name)
	}
	return nil
}

// itemAt is undefined outside the items.
func itemAt(items []value, i int) value {
	if i < 0 || i >= len(items) {
		return nil
	}
	return items[i]
}

// index counts from the end if i is negative.
func (r *run) index(v value, i int) value {
	n := r.length(v)
	if i < 0 {
		i += n
	}
	if s, ok := v.(*sequence); ok {
		return itemAt(s.items, i)
	}
	if i < 0 || i >= n {
		return nil
	}
	return r.substring(v.(string), i, i+1)
}

// substring counts in characters.
func (r *run) substring(s string, start, stop int) value {
	t := r.read(s)
	skip := func(at, characters int) int {
		for range characters {
			_, size := utf8.DecodeRuneInString(t.text[at:])
			at += size
		}
		return at
	}
	from := skip(0, start)
	return r.piece(t, from, skip(from, stop-start))
}

// slice is v[from:to:by].
func (r *run) slice(v, from, to, by value) value {
	n := r.length(want(v, anyIndexed))
	step := integerOr(want(by, kindInt|kindBool|kindNone), 1)
	if step == 0 {
		fail("the step of a slice is zero")
	}
	// A longer step takes the same items, and could overflow.
	step = min(max(step, -n-1), n+1)
	first, last := 0, n
	if step < 0 {
		first, last = n-1, -1
	}
	bound := func(given value, fallback int) int {
		if is(given, kindNone) {
			return fallback
		}
		i := integer(given)
		if i < 0 {
			i += n
		}
		return min(max(i, min(first, last)), max(first, last))
	}
	start, stop := bound(from, first), bound(to, last)
	switch k := kindOf(v); {
	case k == kindString && step == 1:
		return r.substring(v.(string), start, stop)
	case k == kindString:
		return r.join(stride(r.iterate(v), start, stop, step), "", bracketed)
	case step == 1:
		// No list ever changes, so the two can share their items.
		r.allocate(1, bytesPerList)
		return &sequence{kind: k, items: r.iterate(v)[start:max(start, stop)]}
	default:
		return r.paid(&sequence{kind: k, items: stride(r.iterate(v), start, stop, step)})
	}
}

func stride(items []value, start, stop, step int) (out []value) {
	for i := start; step > 0 && i < stop || step < 0 && i > stop; i += step {
		out = append(out, items[i])
	}
	return out
}
