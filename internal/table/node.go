package table

import (
	"fmt"
	"strings"
	"time"

	"github.com/parquet-go/parquet-go/deprecated"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
)

// maxDepth bounds the nesting of a Parquet schema; levels must fit a byte.
const maxDepth = 100

// A kind is what a value means, whichever of Parquet's two generations of
// annotations says so.
type kind string

const (
	structKind    kind = "struct"
	listKind      kind = "list"
	mapKind       kind = "map"
	plainKind     kind = "" // the physical type says it all
	stringKind    kind = "string"
	jsonKind      kind = "json"
	unsignedKind  kind = "unsigned"
	decimalKind   kind = "decimal"
	float16Kind   kind = "float16"
	uuidKind      kind = "uuid"
	dateKind      kind = "date"
	timeKind      kind = "time"
	timestampKind kind = "timestamp"
	intervalKind  kind = "interval"
)

// A node is a column, or a part of one, in Parquet's terms. Columns of every
// input format are described this way.
type node struct {
	format.SchemaElement
	children []*node
	rep, def byte // the levels at which this node repeats and is present
	leaf     int  // its first leaf within the column
	leaves   int

	kind  kind
	bits  int           // of an integer narrower than its physical type
	scale int           // of a decimal
	unit  time.Duration // of a time or timestamp
	utc   bool
	// legacy spells times as a job with a record of version 1 does.
	legacy bool
}

// Leaf returns the Parquet schema of a nullable value. logical may be nil.
func Leaf(name string, physical format.Type, logical format.LogicalTypeValue) format.SchemaElement {
	e := format.SchemaElement{
		Name:           name,
		Type:           thrift.New(physical),
		RepetitionType: thrift.New(format.Optional),
		LogicalType:    format.LogicalType{Value: logical},
	}
	switch logical.(type) {
	case *format.StringType:
		e.ConvertedType.Set(deprecated.UTF8)
	case *format.JsonType:
		e.ConvertedType.Set(deprecated.Json)
	}
	return e
}

// List returns the Parquet schema of a nullable list. That of its element must
// follow.
func List(name string) []format.SchemaElement {
	outer := group(name, format.Optional, 1)
	outer.LogicalType.Value = &format.ListType{}
	outer.ConvertedType.Set(deprecated.List)
	return []format.SchemaElement{outer, group("list", format.Repeated, 1)}
}

func group(name string, repetition format.FieldRepetitionType, children int) format.SchemaElement {
	return format.SchemaElement{Name: name, RepetitionType: thrift.New(repetition), NumChildren: thrift.New(int32(children))}
}

// parseNode builds the first column of a flattened schema and returns the rest.
func parseNode(elements []format.SchemaElement) (*node, []format.SchemaElement, error) {
	return parseChild(elements, &node{}, 0)
}

func parseChild(elements []format.SchemaElement, parent *node, depth int) (*node, []format.SchemaElement, error) {
	if len(elements) == 0 {
		return nil, nil, damaged("the schema does not add up")
	}
	if depth > maxDepth {
		return nil, nil, fmt.Errorf("field %q is nested deeper than the limit of %d levels", elements[0].Name, maxDepth)
	}
	n := &node{SchemaElement: elements[0], rep: parent.rep, def: parent.def, leaf: parent.leaf + parent.leaves}
	elements = elements[1:]
	if n.RepetitionType.V != format.Required {
		n.def++
	}
	if n.repeated() {
		n.rep++
	}
	n.classify()
	// Some writers give a group a type as well.
	if n.Type.Valid = n.Type.Valid && n.NumChildren.V <= 0; !n.wellFormed() {
		return nil, nil, damaged(fmt.Sprintf("field %q has no valid type", n.Name))
	}
	if n.Type.Valid {
		if n.kind == listKind || n.kind == mapKind {
			n.kind = plainKind
		}
		n.leaves = 1
		return n, elements, nil
	}
	if n.NumChildren.V <= 0 {
		return nil, nil, fmt.Errorf("group %q has no fields", n.Name)
	}
	for range n.NumChildren.V {
		child, rest, err := parseChild(elements, n, depth+1)
		if err != nil {
			return nil, nil, err
		}
		n.children, n.leaves, elements = append(n.children, child), n.leaves+child.leaves, rest
	}
	wraps := len(n.children) == 1 && n.children[0].repeated()
	isList, isMap := wraps && n.kind == listKind, wraps && n.kind == mapKind && len(n.children[0].children) == 2
	if !isList && !isMap {
		n.kind = structKind
	}
	return n, elements, nil
}

func (n *node) wellFormed() bool {
	sized := n.Type.V == format.ByteArray || n.size() > 0 && n.size() <= MaxRowBytes
	return n.RepetitionType.V >= format.Required && n.RepetitionType.V <= format.Repeated && (sized || !n.Type.Valid)
}

func (n *node) optional() bool { return n.RepetitionType.V == format.Optional }

func (n *node) repeated() bool { return n.RepetitionType.V == format.Repeated }

var convertedKinds = map[deprecated.ConvertedType]struct {
	kind kind
	bits int
	unit time.Duration
}{
	deprecated.UTF8:            {kind: stringKind},
	deprecated.Enum:            {kind: stringKind},
	deprecated.Json:            {kind: jsonKind},
	deprecated.List:            {kind: listKind},
	deprecated.Map:             {kind: mapKind},
	deprecated.MapKeyValue:     {kind: mapKind},
	deprecated.Decimal:         {kind: decimalKind},
	deprecated.Date:            {kind: dateKind},
	deprecated.Interval:        {kind: intervalKind},
	deprecated.TimeMillis:      {kind: timeKind, unit: time.Millisecond},
	deprecated.TimeMicros:      {kind: timeKind, unit: time.Microsecond},
	deprecated.TimestampMillis: {kind: timestampKind, unit: time.Millisecond},
	deprecated.TimestampMicros: {kind: timestampKind, unit: time.Microsecond},
	deprecated.Int8:            {bits: 8},
	deprecated.Int16:           {bits: 16},
	deprecated.Uint8:           {kind: unsignedKind, bits: 8},
	deprecated.Uint16:          {kind: unsignedKind, bits: 16},
	deprecated.Uint32:          {kind: unsignedKind},
	deprecated.Uint64:          {kind: unsignedKind},
}

func (n *node) classify() {
	if n.ConvertedType.Valid {
		c := convertedKinds[n.ConvertedType.V]
		n.kind, n.bits, n.unit, n.utc, n.scale = c.kind, c.bits, c.unit, c.unit != 0, int(n.Scale.V)
	}
	switch t := n.LogicalType.Value.(type) {
	case *format.StringType, *format.EnumType:
		n.kind = stringKind
	case *format.JsonType:
		n.kind = jsonKind
	case *format.ListType:
		n.kind = listKind
	case *format.MapType:
		n.kind = mapKind
	case *format.DecimalType:
		n.kind, n.scale = decimalKind, int(t.Scale)
	case *format.Float16Type:
		n.kind = float16Kind
	case *format.UUIDType:
		n.kind = uuidKind
	case *format.DateType:
		n.kind = dateKind
	case *format.TimeType:
		if t.Unit.Value != nil {
			n.kind, n.unit, n.utc = timeKind, t.Unit.Value.Duration(), t.IsAdjustedToUTC
		}
	case *format.TimestampType:
		if t.Unit.Value != nil {
			n.kind, n.unit, n.utc = timestampKind, t.Unit.Value.Duration(), t.IsAdjustedToUTC
		}
	case *format.IntType:
		if !t.IsSigned {
			n.kind = unsignedKind
		}
		if t.BitWidth < 32 {
			n.bits = int(t.BitWidth)
		}
	}
}

// element returns the node of a list's elements. In the layouts that older
// writers use, that is the repeated node itself.
func (n *node) element() *node {
	inner := n.children[0]
	if len(inner.children) != 1 || inner.children[0].repeated() || inner.Name == "array" || inner.Name == n.Name+"_tuple" {
		return inner
	}
	return inner.children[0]
}

func (n *node) isIntList() bool {
	if n.kind == listKind {
		n = n.element()
	}
	integer := n.Type.Valid && (n.Type.V == format.Int32 || n.Type.V == format.Int64)
	return n.rep == 1 && integer && (n.kind == plainKind || n.kind == unsignedKind)
}

// label spells out n's own type, without its parts or whether it may be null.
func (n *node) label() string {
	if n.isNull() {
		return "null"
	}
	words := []string{string(n.kind)}
	if n.Type.Valid {
		words = append(words, strings.ToLower(n.Type.V.String()))
	}
	if n.Type.V == format.FixedLenByteArray {
		words = append(words, fmt.Sprintf("of %d bytes", n.TypeLength.V))
	}
	switch {
	case n.bits != 0:
		words = append(words, fmt.Sprintf("of %d bits", n.bits))
	case n.kind == decimalKind:
		words = append(words, fmt.Sprintf("(%d,%d)", n.Precision.V, n.scale))
	case n.unit != 0:
		words = append(words, fmt.Sprintf("(unit %v, UTC %t)", n.unit, n.utc))
	}
	return strings.TrimSpace(strings.Join(words, " "))
}

// describe spells out the type. Columns with the same description store their
// values and levels in the same way.
func (n *node) describe() string {
	words := []string{strings.ToLower(n.RepetitionType.V.String()), n.label()}
	for _, part := range n.parts() {
		if n.kind == structKind {
			words = append(words, fmt.Sprintf("<%q: %s>", part.Name, part.describe()))
		} else {
			words = append(words, "<"+part.describe()+">")
		}
	}
	return strings.Join(words, " ")
}

func leavesOf(columns []*node) (leaves []*node) {
	for _, column := range columns {
		column.walk(func(n *node) {
			if n.Type.Valid {
				leaves = append(leaves, n)
			}
		})
	}
	return leaves
}

// walk visits n and everything below it, parents first.
func (n *node) walk(visit func(*node)) {
	visit(n)
	for _, child := range n.children {
		child.walk(visit)
	}
}
