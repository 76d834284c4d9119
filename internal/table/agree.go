package table

import (
	"fmt"
	"maps"
	"slices"
)

const sameColumns = "all input files must have the same columns, apart from those that --keep leaves out"

// agree sets the schema from the first file, and fits the columns of a later
// one to it.
func (s *Schema) agree(f *file, nodes []*node, metadata map[string]string) error {
	places := make(map[string]int, len(nodes))
	for i, n := range nodes {
		if _, twice := places[n.Name]; twice {
			return fmt.Errorf("two columns are named %q: rename one", n.Name)
		}
		places[n.Name] = i
	}
	if s.first == "" {
		s.first = f.path
		for _, n := range nodes {
			s.add(n)
		}
	}
	order, err := s.match(nodes, places)
	if err != nil {
		return err
	}
	if !slices.IsSorted(order) {
		f.order = order
	}
	describesTable := f.order == nil
	for i, c := range s.columns {
		n := nodes[order[i]]
		if err := s.widen(i, n, f.options.Legacy); err != nil {
			return err
		}
		describesTable = describesTable && n.Name == c.Name() && n.describe() == s.columns[i].node.describe()
	}
	if s.metadataFrom == nil && describesTable {
		s.metadataFrom = f
		s.metadata = maps.Clone(metadata)
		maps.DeleteFunc(s.metadata, func(key, _ string) bool { return slices.Contains(noteKeys, key) })
	}
	return nil
}

// match returns, for each column, its place among a file's. Names that match
// exactly go first; the rest may differ in case and surrounding space.
func (s *Schema) match(nodes []*node, places map[string]int) ([]int, error) {
	order := make([]int, len(s.columns))
	var inexact []int
	for i, c := range s.columns {
		at, ok := places[c.Name()]
		if order[i] = at; !ok {
			inexact = append(inexact, i)
		}
		delete(places, c.Name())
	}
	var spare []string
	for _, n := range nodes {
		if _, ok := places[n.Name]; ok {
			spare = append(spare, n.Name)
		}
	}
	for _, i := range inexact {
		name := s.columns[i].Name()
		at := findName(spare, name)
		if at < 0 {
			return nil, fmt.Errorf("lacks column %q, which %s has: %s", name, s.first, sameColumns)
		}
		order[i] = places[spare[at]]
		spare = slices.Delete(spare, at, at+1)
	}
	if len(spare) > 0 {
		return nil, fmt.Errorf("has column %q, which %s lacks: %s", spare[0], s.first, sameColumns)
	}
	return order, nil
}

// widen makes a column's type hold the values of n too.
func (s *Schema) widen(i int, n *node, legacy bool) error {
	old := s.columns[i].node
	got, want := n.describe(), old.describe()
	switch {
	case got == want:
		return nil
	case !alike(old, n):
		return fmt.Errorf("column %q is %s, but %s in the files before it, from %s on: %s", old.Name, got, want, s.first, sameColumns)
	}
	wider, _, err := parseNode(appendWider(nil, old, n))
	if err != nil || wider.describe() == want {
		return err
	}
	// A plain value that only gains nulls means what it did. Otherwise, only Arrow's notes can be made to fit.
	known := s.columns[i].notes
	s.columns[i] = s.newColumn(wider, i)
	s.columns[i].notes = known
	if old.isNull() || !old.Type.Valid {
		*known = notes{arrow: known.arrow, labels: known.labels}
	}
	s.metadata, s.metadataFrom = nil, nil
	if legacy {
		s.forgetNotes()
	}
	return nil
}

func (s *Schema) forgetNotes() {
	s.frame = nil
	s.hasArrow = false
	for _, c := range s.columns {
		*c.notes = notes{}
	}
}
