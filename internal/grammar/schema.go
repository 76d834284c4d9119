package grammar

import (
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

var (
	annotations = []string{
		"title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly",
		"discriminator", "$comment", "$schema", "$defs", "definitions",
	}
	// Each of these says all that there is to say about a value.
	standalone = []string{"$ref", "anyOf", "oneOf", "allOf", "enum", "const"}
	// These narrow the values of one type.
	narrowing = []string{
		"type", "properties", "required", "additionalProperties", "items", "minItems", "maxItems",
		"minLength", "maxLength", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum",
	}
	typeNames = []string{"object", "array", "string", "integer", "number", "boolean", "null"}
)

// A reader turns a schema into rules.
type reader struct {
	root         *value
	open         []*value // These schemas are being read, outermost first.
	rules, bytes int      // These count towards the limits on a schema's size.
}

// A place is where a schema stands, in the file and in the value.
type place struct {
	pointer          string
	nesting, counted int
}

// maxPointer is the most of a JSON pointer that a message shows.
const maxPointer = 500

func (p place) at(key string) place {
	if len(p.pointer) < maxPointer {
		p.pointer += "/" + escaper.Replace(key)
	}
	return p
}

func (p place) errorf(format string, args ...any) error {
	return fmt.Errorf("%.*s: %s", maxPointer, p.pointer, fmt.Sprintf(format, args...))
}

// spend counts towards the limits on a schema's size.
func (r *reader) spend(p place, rules, bytes int) error {
	r.rules += rules
	r.bytes += bytes
	if r.rules > maxRules || r.bytes > MaxBytes {
		return p.errorf("the schema is too large: with each $ref written out, "+
			"it may have %d parts and %d bytes of names and values", maxRules, MaxBytes)
	}
	return nil
}

func (r *reader) rule(s *value, p place) (*rule, error) {
	if s.kind != '{' {
		return nil, p.errorf("a schema must be an object that gives a type")
	}
	r.open = append(r.open, s)
	defer func() { r.open = r.open[:len(r.open)-1] }()
	keyword, err := r.mainKeyword(s, p)
	if err != nil {
		return nil, err
	}
	switch v := s.members[keyword]; keyword {
	case "$ref":
		return r.follow(v, p)
	case "anyOf", "oneOf", "allOf":
		return r.union(keyword, v, p.at(keyword))
	case "enum", "const":
		return r.literals(keyword, s, p)
	}
	types, err := r.types(s, p)
	if err != nil {
		return nil, err
	}
	if len(types) == 0 {
		return nil, p.errorf("a value of any type is not supported: give it a type")
	}
	union := &rule{kind: unionKind}
	for _, name := range types {
		branch, err := r.typed(name, s, p)
		if err != nil {
			return nil, err
		}
		union.parts = append(union.parts, branch)
	}
	return union, nil
}

// mainKeyword returns the standalone keyword that s has, if any.
// It refuses every keyword that would go unenforced.
func (r *reader) mainKeyword(s *value, p place) (main string, err error) {
	at := slices.IndexFunc(s.keys, func(key string) bool { return slices.Contains(standalone, key) })
	if at >= 0 {
		main = s.keys[at]
	}
	for _, key := range s.keys {
		switch {
		case key == main || slices.Contains(annotations, key):
		case key == "$id" && s == r.root: // Elsewhere it would change what a $ref means.
		case key == "type" && (main == "enum" || main == "const"):
		case !slices.Contains(narrowing, key) && !slices.Contains(standalone, key):
			return "", p.at(key).errorf("the keyword %.80q is not supported: "+
				"remove it, and check the output for it afterwards", key)
		case main != "":
			return "", p.at(key).errorf("the keyword %q is not supported beside %q", key, main)
		}
	}
	return main, r.spend(p, 1, 0)
}

func (r *reader) follow(ref *value, p place) (*rule, error) {
	if err := r.spend(p, 0, ref.size); err != nil {
		return nil, err
	}
	pointer, err := url.PathUnescape(ref.text)
	if ref.kind != '"' || err != nil || ref.text != "#" && !strings.HasPrefix(ref.text, "#/") {
		return nil, p.at("$ref").errorf("$ref %.200q is not supported: "+
			"it must point into this file, as #/$defs/Name does", ref.text)
	}
	target := r.root.find(pointer)
	switch {
	case target == nil:
		return nil, p.at("$ref").errorf("$ref %.200q points to nothing", ref.text)
	case slices.Contains(r.open, target):
		return nil, p.at("$ref").errorf("the recursive $ref %.200q is not supported, "+
			"because a column's type cannot hold itself: write out the levels that you need", ref.text)
	}
	p.pointer = pointer
	return r.rule(target, p)
}

func (r *reader) union(keyword string, list *value, p place) (*rule, error) {
	switch {
	case len(list.items) == 0:
		return nil, p.errorf("%s must list at least one schema", keyword)
	case keyword == "allOf" && len(list.items) > 1:
		return nil, p.errorf("allOf is supported only with one schema: merge them")
	}
	union := &rule{kind: unionKind}
	for i, s := range list.items {
		branch, err := r.rule(s, p.at(strconv.Itoa(i)))
		if err != nil {
			return nil, err
		}
		if keyword == "oneOf" && !disjoint(union, branch) {
			return nil, p.errorf("oneOf is supported only where its schemas " +
				"differ in type or in a required constant: use anyOf")
		}
		union.parts = append(union.parts, branch)
	}
	return union, nil
}

// types returns nothing if s names none.
func (r *reader) types(s *value, p place) (names []string, err error) {
	v := s.members["type"]
	if v == nil {
		return nil, nil
	}
	list := v.items
	if len(list) == 0 {
		list = []*value{v}
	}
	for _, name := range list {
		if name.kind != '"' || !slices.Contains(typeNames, name.text) || slices.Contains(names, name.text) {
			return nil, p.at("type").errorf("type must be one or more of %s", strings.Join(typeNames, ", "))
		}
		names = append(names, name.text)
	}
	return names, nil
}

func (r *reader) literals(keyword string, s *value, p place) (*rule, error) {
	types, err := r.types(s, p)
	if err != nil {
		return nil, err
	}
	v := s.members[keyword]
	p = p.at(keyword)
	if err := r.spend(p, 0, v.size); err != nil {
		return nil, err
	}
	list := v.items
	if keyword == "const" {
		list = []*value{v}
	}
	allowed := &rule{kind: literalKind}
	for _, item := range list {
		text, ok := item.spell(nil)
		if !ok {
			return nil, p.errorf("%.80s is out of range: integers must fit int64, and other numbers float64", text)
		}
		if types == nil || slices.ContainsFunc(types, item.is) {
			allowed.literals = append(allowed.literals, string(text))
		}
	}
	if len(allowed.literals) == 0 {
		return nil, p.errorf("%s allows no value of the schema's type", keyword)
	}
	slices.Sort(allowed.literals)
	allowed.literals = slices.Compact(allowed.literals)
	return allowed, nil
}

func (v *value) is(typeName string) bool {
	switch v.kind {
	case '{':
		return typeName == "object"
	case '[':
		return typeName == "array"
	case '"':
		return typeName == "string"
	case '0':
		return typeName == "number" || typeName == "integer" && v.number().IsInt()
	case 'n':
		return typeName == "null"
	}
	return typeName == "boolean"
}
