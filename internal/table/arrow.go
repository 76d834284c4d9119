package table

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/parquet-go/parquet-go/format"

	"github.com/sluice/sluice/internal/arrow"
)

var errOtherMeaning = errors.New("has another Arrow type than in the files before it, such as durations in another unit")

// extensionKey holds the parameters of an extension type, such as a tensor's shape or a period's length.
const extensionKey = "ARROW:extension:metadata"

// mergeArrow fills in what is unknown or null in a from b, which is of a later file. It changes a.
func mergeArrow(a, b *arrow.Field) (*arrow.Field, error) {
	switch {
	case b == nil || b.Type.ID <= arrow.Null:
		return cmp.Or(a, b), nil
	case a == nil || a.Type.ID <= arrow.Null:
		return b, nil
	case a.Type != b.Type && (a.Type.ID == arrow.Duration || b.Type.ID == arrow.Duration),
		a.Metadata[extensionKey] != b.Metadata[extensionKey]:
		// To Parquet these are the same type, but the same numbers mean other things.
		return nil, errOtherMeaning
	}
	// Only what holds for every file may be said of the table.
	if a.Type.ID == arrow.FixedSizeList && a.Type != b.Type {
		a.Type = arrow.Type{ID: arrow.List}
	}
	a.Ordered = a.Ordered && b.Ordered
	maps.DeleteFunc(a.Metadata, func(key, value string) bool { return b.Metadata[key] != value })
	for i, child := range a.Children {
		merged, err := mergeArrow(child, arrowChild(b, child.Name))
		if err != nil {
			return nil, err
		}
		merged.Name = child.Name
		a.Children[i] = merged
	}
	return a, nil
}

// arrowChild returns a field of a struct, the only child of a list or map, or nil.
func arrowChild(f *arrow.Field, name string) *arrow.Field {
	if f == nil {
		return nil
	}
	at := slices.IndexFunc(f.Children, func(c *arrow.Field) bool { return c.Name == name || f.Type.ID != arrow.Struct })
	if at < 0 {
		return nil
	}
	return f.Children[at]
}

// arrowField describes n in Arrow's terms. Its shape is n's own, which readers
// trust it to be. The finer types come from known, which may be nil, where that has them.
func (n *node) arrowField(known *arrow.Field) *arrow.Field {
	if n.repeated() {
		return &arrow.Field{Name: n.Name, Type: arrow.Type{ID: arrow.List}, Children: []*arrow.Field{n.arrowValue(nil)}}
	}
	return n.arrowValue(known)
}

// arrowValue describes one value of n, even if n repeats.
func (n *node) arrowValue(known *arrow.Field) *arrow.Field {
	f := &arrow.Field{Name: n.Name, Nullable: n.optional(), Type: n.arrowType()}
	if known != nil && known.Type.ID > arrow.Null && arrowShape(known.Type) == arrowShape(f.Type) {
		f.Type = known.Type
		f.Index = known.Index
		f.Metadata = known.Metadata
	} else if n.kind == jsonKind || n.kind == uuidKind {
		f.Metadata = map[string]string{"ARROW:extension:name": "arrow." + string(n.kind), extensionKey: ""}
	}
	switch n.kind {
	case listKind:
		f.Children = append(f.Children, n.element().arrowValue(arrowChild(known, "")))
	case mapKind:
		f.Children = append(f.Children, n.children[0].arrowValue(arrowChild(known, "")))
	default:
		for _, child := range n.children {
			f.Children = append(f.Children, child.arrowField(arrowChild(known, child.Name)))
		}
	}
	return f
}

// arrowShape returns List, Struct or Map for the types that have children, and else Null.
func arrowShape(t arrow.Type) arrow.TypeID {
	switch {
	case t.IsList():
		return arrow.List
	case t.ID == arrow.Struct || t.ID == arrow.Map:
		return t.ID
	}
	return arrow.Null
}

var arrowUnits = map[time.Duration]int{time.Millisecond: 1, time.Microsecond: 2, time.Nanosecond: 3}

// arrowType returns the type that pyarrow gives n when a file has no Arrow schema.
func (n *node) arrowType() arrow.Type {
	of := func(id arrow.TypeID, parameters ...int) arrow.Type {
		t := arrow.Type{ID: id}
		copy(t.Parameters[:], parameters)
		return t
	}
	bits := cmp.Or(n.bits, 8*int(n.size()))
	switch n.kind {
	case structKind:
		return of(arrow.Struct)
	case listKind:
		return of(arrow.List)
	case mapKind:
		return of(arrow.Map)
	case stringKind, jsonKind:
		return of(arrow.Utf8)
	case unsignedKind:
		return of(arrow.Int, bits, 0)
	case decimalKind:
		const digitsIn128Bits = 38
		if n.Precision.V > digitsIn128Bits {
			return of(arrow.Decimal, int(n.Precision.V), n.scale, 256)
		}
		return of(arrow.Decimal, int(n.Precision.V), n.scale, 128)
	case float16Kind:
		return of(arrow.FloatingPoint, 0)
	case dateKind:
		return of(arrow.Date, 0)
	case timeKind:
		return of(arrow.Time, arrowUnits[n.unit], bits)
	case timestampKind:
		t := of(arrow.Timestamp, arrowUnits[n.unit])
		if n.utc {
			t.Zone = "UTC"
		}
		return t
	case plainKind, uuidKind, intervalKind:
	}
	switch physical := n.Type.V; {
	case n.isNull():
		return of(arrow.Null)
	case physical == format.Boolean:
		return of(arrow.Bool)
	case physical == format.Int32 || physical == format.Int64:
		return of(arrow.Int, bits, 1)
	case physical == format.Int96:
		return of(arrow.Timestamp, arrowUnits[time.Nanosecond])
	case physical == format.Float || physical == format.Double:
		return of(arrow.FloatingPoint, bits/32)
	case physical == format.FixedLenByteArray:
		return of(arrow.FixedSizeBinary, int(n.size()))
	}
	return of(arrow.Binary)
}
