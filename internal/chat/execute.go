package chat

import (
	"slices"
	"strings"
)

// A statement is a tag with all that it encloses, or the text between two tags.
type statement interface {
	execute(r *run, s *scope) jump
}

// A jump is the statement break or continue. The statements around it hand it up to their loop.
type jump string

const (
	noJump    jump = ""
	breakJump jump = "break"
)

func (j jump) execute(*run, *scope) jump { return j }

func (r *run) execute(body []statement, s *scope) jump {
	for _, st := range body {
		if j := st.execute(r, s); j != noJump {
			return j
		}
	}
	return noJump
}

// capture executes a body and returns its output, which goes nowhere else.
func (r *run) capture(body []statement, s *scope) string {
	outer := r.out
	r.out = new(strings.Builder)
	r.execute(body, s)
	text := r.out.String()
	r.out = outer
	return text
}

func (r *run) write(text string) {
	r.allocate(len(text), 1)
	r.out.WriteString(text)
}

type printStatement struct{ value *expression }

func (p printStatement) execute(r *run, s *scope) jump {
	r.write(r.str(r.evaluate(p.value, s)))
	return noJump
}

// A filterStatement differs from a printStatement in that Jinja2 does not convert its value to a string.
type filterStatement struct{ block *expression }

func (f filterStatement) execute(r *run, s *scope) jump {
	r.write(r.str(want(r.evaluate(f.block, s), anyText)))
	return noJump
}

// An ifStatement takes the first branch whose condition is true, as that of an else always is.
type ifStatement []branch

type branch struct {
	condition *expression
	body      []statement
}

func (branches ifStatement) execute(r *run, s *scope) jump {
	for _, b := range branches {
		if truthy(r.evaluate(b.condition, s)) {
			return r.execute(b.body, s)
		}
	}
	return noJump
}

// A setStatement assigns to its targets or, if it has an attribute, to that of the namespace in its one target.
type setStatement struct {
	targets   []string
	attribute string
	value     *expression
}

func (set *setStatement) execute(r *run, s *scope) jump {
	v := r.evaluate(set.value, s)
	if set.attribute == "" {
		r.assign(set.targets, v, s)
		return noJump
	}
	attributes := want(r.variable(set.targets[0], s), kindNamespace).(namespace)
	if _, found := attributes[set.attribute]; !found {
		r.allocate(1, bytesPerEntry)
	}
	attributes[set.attribute] = v
	return noJump
}

func (r *run) assign(targets []string, v value, s *scope) {
	if len(targets) == 1 {
		s.vars[targets[0]] = v
		return
	}
	for i, item := range r.unpack(v, len(targets)) {
		s.vars[targets[i]] = item
	}
}

func (r *run) unpack(v value, count int) []value {
	r.work(count)
	items := r.iterate(v)
	if len(items) != count {
		fail("cannot unpack %d values into %d names", len(items), count)
	}
	return items
}

// A forStatement is "for targets in items if condition", with its body and that of its else.
type forStatement struct {
	targets          []string
	items, condition *expression
	body, otherwise  []statement
}

func (f *forStatement) execute(r *run, s *scope) jump {
	state := &loop{items: r.iterate(r.evaluate(f.items, s))}
	inner := newScope(s)
	if f.condition != nil {
		state.items = f.chosen(r, state.items, inner)
	}
	// Jinja2 runs the else unless some iteration reached the end of the body.
	completed := false
	for i, item := range state.items {
		r.work(1)
		// Each iteration starts from the values outside the loop. Clearing a map takes time in
		// proportion to the most that it ever held, so a large one is replaced.
		if len(inner.vars) > maxClearedVariables {
			inner.vars = map[string]value{}
		}
		clear(inner.vars)
		state.index = i
		inner.vars["loop"] = state
		r.assign(f.targets, item, inner)
		j := r.execute(f.body, inner)
		if j == breakJump {
			break
		}
		completed = completed || j == noJump
	}
	if completed {
		return noJump
	}
	return r.execute(f.otherwise, s)
}

// chosen returns the items that meet the loop's condition.
func (f *forStatement) chosen(r *run, items []value, s *scope) (kept []value) {
	for _, item := range items {
		r.assign(f.targets, item, s)
		if truthy(r.evaluate(f.condition, s)) {
			r.allocate(1, bytesPerItem)
			kept = append(kept, item)
		}
	}
	return kept
}

// A macroStatement defines a macro. Each parameter has a default, which is undefined unless the template gives one.
type macroStatement struct {
	name     string
	params   []string
	defaults []*expression
	body     []statement
}

func (m *macroStatement) execute(r *run, s *scope) jump {
	// A macro keeps its scope alive, and that may hold any of the template's variables.
	r.allocate(1, bytesPerFunction+r.template.bindings*bytesPerEntry)
	s.vars[m.name] = function(func(r *run, c call) value {
		defer r.descend()()
		r.work(len(m.params))
		inner := newScope(s)
		for i, v := range c.bindAny("a macro", m.params...) {
			inner.vars[m.params[i]] = v
		}
		for i, param := range m.params {
			if i >= len(c.args) && !slices.Contains(c.names, param) {
				inner.vars[param] = r.evaluate(m.defaults[i], inner)
			}
		}
		return r.capture(m.body, inner)
	})
	return noJump
}
