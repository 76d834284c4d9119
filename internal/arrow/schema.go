// Package arrow reads and writes the schema that Arrow's writers keep in a Parquet
// file's metadata. It says what Parquet has no words for: the names of time zones,
// durations, dictionaries, and lists of a fixed size. Its form is the base64 of an
// IPC message, which is a FlatBuffer that Arrow's Message.fbs and Schema.fbs define.
//
// The functions keep no state, and may be called concurrently.
package arrow

import (
	"encoding/base64"
	"maps"
	"slices"
)

// Key is the key of the schema in a Parquet file's metadata.
const Key = "ARROW:schema"

// A TypeID is a tag of the union Type in Schema.fbs.
type TypeID int

// These are the types, in the order of their tags.
const (
	Null TypeID = iota + 1
	Int
	FloatingPoint
	Binary
	Utf8
	Bool
	Decimal
	Date
	Time
	Timestamp
	Interval
	List
	Struct
	union
	FixedSizeBinary
	FixedSizeList
	Map
	Duration
	LargeBinary
	LargeUtf8
	LargeList
	runEndEncoded
	BinaryView
	Utf8View
	ListView
	LargeListView
)

// parameters lists the scalar fields of each type's table, with their meanings beside them.
var parameters = map[TypeID][]scalar{
	Int:             {{4, 0}, {1, 0}},           // bits, and whether it is signed
	FloatingPoint:   {{2, 0}},                   // half, single or double
	Decimal:         {{4, 0}, {4, 0}, {4, 128}}, // precision, scale and bits
	Date:            {{2, 1}},                   // days or milliseconds
	Time:            {{2, 1}, {4, 32}},          // unit and bits
	Timestamp:       {{2, 0}},                   // unit
	Interval:        {{2, 0}},                   // unit
	FixedSizeBinary: {{4, 0}},                   // bytes
	FixedSizeList:   {{4, 0}},                   // length
	Map:             {{1, 0}},                   // whether its keys are sorted
	Duration:        {{2, 1}},                   // unit
}

// A Type is that of a field, without its children.
type Type struct {
	ID TypeID
	// Parameters has the scalar fields of the type's table in Schema.fbs. A
	// unit of time is 0 for seconds, 1 for milliseconds, and so on.
	Parameters [3]int
	Zone       string // Only a Timestamp has one.
}

// IsList reports whether the type is one of the kinds of list.
func (t Type) IsList() bool {
	return slices.Contains([]TypeID{List, FixedSizeList, LargeList, ListView, LargeListView}, t.ID)
}

// A Field is a column, or a part of one.
type Field struct {
	Name     string
	Nullable bool
	Type     Type
	// Index is the type of the numbers of a dictionary's values, and zero for
	// a field that is no dictionary. Ordered says that those values have an order.
	Index    Type
	Ordered  bool
	Children []*Field
	Metadata map[string]string
}

// These are the ids of the fields of Field in Schema.fbs.
const (
	fieldName = iota
	fieldNullable
	fieldTypeID
	fieldType
	fieldDictionary
	fieldChildren
	fieldMetadata
)

const (
	continuation = 0xFFFFFFFF // This begins a message.
	version5     = 4
	schemaHeader = 1
	// maxDepth is more than that of any Parquet schema that is read.
	maxDepth = 128
)

// Decode returns the fields of a schema for whose names use is true, and counts all of
// them. It returns none if the schema is damaged. A field of a type that it does not
// know has the zero Type.
func Decode(schema string, use func(name string) bool) (fields []*Field, all int) {
	data, err := base64.StdEncoding.DecodeString(schema)
	if err != nil || len(data) < 8 {
		return nil, 0
	}
	if le.Uint32(data) == continuation {
		data = data[4:]
	}
	r := &flatReader{data: data[4:], allowance: 16 * len(data)} // The message follows its length.
	places := r.tables(r.object(r.read(0, 4), 2), 1)
	for _, at := range places {
		if use(r.string(at, fieldName)) {
			fields = append(fields, r.readField(at, 0))
		}
	}
	if r.bad {
		return nil, 0
	}
	return fields, len(places)
}

func (r *flatReader) readField(at, depth int) *Field {
	flag := scalar{size: 1}
	f := &Field{
		Name:     r.string(at, fieldName),
		Nullable: r.scalar(at, fieldNullable, flag) != 0,
		Type:     r.readType(r.object(at, fieldType), TypeID(r.scalar(at, fieldTypeID, flag))),
	}
	if dictionary := r.object(at, fieldDictionary); dictionary != 0 {
		f.Index = Type{ID: Int, Parameters: [3]int{32, 1}}
		if index := r.object(dictionary, 1); index != 0 {
			f.Index = r.readType(index, Int)
		}
		f.Ordered = r.scalar(dictionary, 2, flag) != 0
	}
	r.bad = r.bad || depth > maxDepth
	for _, child := range r.tables(at, fieldChildren) {
		f.Children = append(f.Children, r.readField(child, depth+1))
	}
	for _, pair := range r.tables(at, fieldMetadata) {
		if f.Metadata == nil {
			f.Metadata = map[string]string{}
		}
		f.Metadata[r.string(pair, 0)] = r.string(pair, 1)
	}
	return f
}

func (r *flatReader) readType(at int, id TypeID) Type {
	if id < Null || id > LargeListView || id == union || id == runEndEncoded {
		return Type{}
	}
	t := Type{ID: id}
	for i, parameter := range parameters[id] {
		t.Parameters[i] = r.scalar(at, i, parameter)
	}
	if id == Timestamp {
		t.Zone = r.string(at, 1)
	}
	return t
}

// Encode returns a schema. pyarrow shows its metadata in place of the file's own.
func Encode(fields []*Field, metadata map[string]string) string {
	b := &flatBuilder{data: make([]byte, 4)}
	message := b.table(0, version5, schemaHeader, 0)
	schema := b.table(message[2], 0, 0, 0) // These are its byte order, fields and metadata.
	b.writeFields(schema[1], fields)
	b.writeMetadata(schema[2], metadata)
	b.align(8)
	framed := le.AppendUint32(le.AppendUint32(nil, continuation), uint32(len(b.data)))
	return base64.StdEncoding.EncodeToString(append(framed, b.data...))
}

func (b *flatBuilder) writeFields(from int, fields []*Field) {
	for i, slot := range b.vector(from, len(fields)) {
		f := fields[i]
		dictionary := absent
		if f.Index.ID != 0 {
			dictionary = 0
		}
		places := b.table(slot, 0, bit(f.Nullable), int(f.Type.ID), 0, dictionary, 0, 0)
		b.string(places[fieldName], f.Name)
		b.writeType(places[fieldType], f.Type)
		if f.Index.ID != 0 {
			// Each dictionary needs an id of its own, and its place is one.
			encoding := b.table(places[fieldDictionary], len(b.data), 0, bit(f.Ordered))
			b.writeType(encoding[1], f.Index)
		}
		b.writeFields(places[fieldChildren], f.Children)
		b.writeMetadata(places[fieldMetadata], f.Metadata)
	}
}

func (b *flatBuilder) writeType(from int, t Type) {
	if t.Zone == "" {
		b.table(from, t.Parameters[:len(parameters[t.ID])]...)
		return
	}
	places := b.table(from, t.Parameters[0], 0)
	b.string(places[1], t.Zone)
}

func (b *flatBuilder) writeMetadata(from int, entries map[string]string) {
	pairs := b.vector(from, len(entries))
	for i, key := range slices.Sorted(maps.Keys(entries)) {
		pair := b.table(pairs[i], 0, 0)
		b.string(pair[0], key)
		b.string(pair[1], entries[key])
	}
}

func bit(set bool) int {
	if set {
		return 1
	}
	return 0
}
