package parquet

import (
	"github.com/parquet-go/parquet-go/format"

	"github.com/sluice/sluice/internal/table/datatype"
)

// A valueDecoder function returns a page's next value as an Emit takes it, valid
// until the next call. ok is false if the page is damaged.
type valueDecoder func() (value []byte, ok bool)

// plainDictionary is the older name of RLE_DICTIONARY, which DuckDB and Spark still write.
const plainDictionary format.Encoding = 2

// decodable reports whether newValueDecoder knows an encoding of a type.
func decodable(e format.Encoding, t format.Type) bool {
	switch e {
	case format.Plain, format.RLEDictionary, plainDictionary:
		return true
	case format.RLE:
		return t == format.Boolean
	case format.DeltaBinaryPacked:
		return t == format.Int32 || t == format.Int64
	case format.DeltaLengthByteArray, format.DeltaByteArray:
		return t == format.ByteArray || t == format.FixedLenByteArray
	case format.ByteStreamSplit:
		return t != format.ByteArray && t != format.Boolean
	}
	return false
}

var booleans = [2][]byte{{0}, {1}}

func newValueDecoder(e format.Encoding, leaf *datatype.Node, c cursor, d *dictionary) valueDecoder {
	size := uint64(leaf.ValueSize())
	switch e {
	case format.RLEDictionary, plainDictionary:
		indexes := newIndexes(c)
		return func() ([]byte, bool) {
			if i, ok := indexes.next(); ok && i < d.count {
				return d.value(i)
			}
			return nil, false
		}
	case format.RLE:
		bits := rleDecoder{cursor: cursor{data: c.prefixed()}, width: 1}
		return func() ([]byte, bool) {
			bit, ok := bits.next()
			return booleans[bit&1], ok
		}
	case format.DeltaBinaryPacked:
		integers := newDeltaDecoder(c)
		value := make([]byte, 8)
		return func() ([]byte, bool) {
			x, ok := integers.next()
			le.PutUint64(value, x)
			return value[:size], ok
		}
	case format.DeltaLengthByteArray:
		return ofSize(size, deltaLengthValues(c))
	case format.DeltaByteArray:
		return ofSize(size, deltaByteArrayValues(c))
	case format.ByteStreamSplit:
		return byteStreamSplitValues(c.data, size)
	}
	return plainValues(leaf, c)
}

// newIndexes reads the numbers of values in a dictionary.
func newIndexes(c cursor) *rleDecoder {
	width := c.fixed(1)
	return &rleDecoder{cursor: c, width: width}
}

func plainValues(leaf *datatype.Node, c cursor) valueDecoder {
	size := uint64(leaf.ValueSize())
	i := uint64(0)
	return func() (value []byte, ok bool) {
		switch {
		case leaf.Type.V == format.Boolean:
			bit, ok := unpack(c.data, i, 1)
			i++
			return booleans[bit], ok
		case size == 0:
			value = c.prefixed()
		default:
			value = c.take(size)
		}
		return value, !c.bad
	}
}

// ofSize holds byte arrays to their fixed size, if they have one.
func ofSize(size uint64, next valueDecoder) valueDecoder {
	return func() ([]byte, bool) {
		value, ok := next()
		return value, ok && (size == 0 || size == uint64(len(value)))
	}
}

func deltaLengthValues(c cursor) valueDecoder {
	lengths := newDeltaDecoder(c)
	rest := lengths.after()
	return func() ([]byte, bool) {
		length, ok := lengths.next()
		value := rest.take(uint64(uint32(length)))
		return value, ok && !rest.bad
	}
}

func deltaByteArrayValues(c cursor) valueDecoder {
	prefixes := newDeltaDecoder(c)
	suffixes := deltaLengthValues(prefixes.after())
	var value []byte
	return func() ([]byte, bool) {
		prefix, ok := prefixes.next()
		suffix, hasSuffix := suffixes()
		if !ok || !hasSuffix || uint32(prefix) > uint32(len(value)) {
			return nil, false
		}
		value = append(value[:uint32(prefix)], suffix...)
		return value, true
	}
}

// byteStreamSplitValues reads the first bytes of all values, then the second, and so on.
func byteStreamSplitValues(data []byte, size uint64) valueDecoder {
	count := uint64(len(data)) / size
	i := uint64(0)
	var value []byte
	return func() ([]byte, bool) {
		if i == count || count*size != uint64(len(data)) {
			return nil, false
		}
		value = value[:0]
		for at := i; at < uint64(len(data)); at += count {
			value = append(value, data[at])
		}
		i++
		return value, true
	}
}
