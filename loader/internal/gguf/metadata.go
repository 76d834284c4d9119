package gguf

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/sluice/sluice/internal/layout"
	"github.com/sluice/sluice/internal/parsecost"
)

// metadata is a file's keys and values. It keeps the first fault that its
// readers find, so that they can ask for many values and check once.
type metadata struct {
	file   File
	values map[string]any
	parsed *parsecost.Counter
	err    error
}

func (m *metadata) has(key string) bool {
	_, ok := m.values[key]
	return ok
}

func (m *metadata) fail(format string, args ...any) {
	m.err = cmp.Or(m.err, fmt.Errorf(format, args...))
}

func (m *metadata) refuse(format string, args ...any) {
	m.fail("%s is not supported: %w", fmt.Sprintf(format, args...), errors.ErrUnsupported)
}

func unsupportedf(format string, args ...any) error {
	return fmt.Errorf("%s: %w", fmt.Sprintf(format, args...), errors.ErrUnsupported)
}

// get returns a key's value, or usual if there is none.
func get[T int64 | float32 | bool | text | array](m *metadata, key string, usual T) T {
	value, found := m.values[key]
	if !found {
		return usual
	}
	v, ok := value.(T)
	if !ok {
		m.fail("%s must be %s, and is %s", key, describe(usual), describe(value))
		return usual
	}
	return v
}

// need is get for a key that must be there.
func need[T int64 | float32 | array](m *metadata, key string) (v T) {
	if !m.has(key) {
		m.fail("the metadata lacks %s", key)
	}
	return get(m, key, v)
}

func describe(value any) string {
	switch value.(type) {
	case int64:
		return "an integer"
	case text:
		return "a string"
	case array:
		return "an array"
	}
	return fmt.Sprintf("a %T", value)
}

// string reads a key's text, or returns "".
func (m *metadata) string(key string) string {
	t := get(m, key, text{})
	if t.length > layout.MaxJSON {
		m.fail("%s is over the limit of %d MiB", key, layout.MaxJSON>>20)
		return ""
	}
	if err := m.parsed.Take(parsecost.Text(t.length)); err != nil {
		m.fail("%s: %w", key, err)
		return ""
	}
	c := m.file.cursor(t.offset, t.length)
	s := string(c.bytes(t.length))
	m.err = cmp.Or(m.err, c.err)
	return s
}

// array finds a list that must be there, with values of one kind.
func (m *metadata) array(key string, k kind) array {
	a := need[array](m, key)
	if a.kind != k {
		m.fail("%s has values of type %d, and must have type %d", key, a.kind, k)
	}
	return a
}

// integers reads a list of at most so many whole numbers or flags. It is empty if the key is absent.
func (m *metadata) integers(key string, most int64) (values []int64) {
	a := get(m, key, array{})
	if a.count > most || a.kind == kindString || a.kind == kindFloat32 || a.kind == kindFloat64 {
		m.fail("%s must be at most %d whole numbers", key, most)
		return nil
	}
	in := m.file.items(a)
	for range a.count {
		values = append(values, in.integer(a.kind))
	}
	m.err = cmp.Or(m.err, in.err)
	return values
}

func (f File) items(a array) *cursor { return f.cursor(a.offset, a.length) }
