package parquet

import (
	"bytes"
	"slices"
	"testing"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/encoding"
	"github.com/parquet-go/parquet-go/format"

	"github.com/sluice/sluice/internal/table/datatype"
)

// Any bytes, taken as a page, give values of the right size or an error. Taken
// as values, they come back from the Parquet library's encoders.
func FuzzValues(f *testing.F) {
	f.Add([]byte("\x80\x01\x04\x05\x02\x02\x00\x00\x00\x00"))
	f.Add([]byte("\x03\x03\x88\xc6\xfa\x10\x01"))
	f.Add(bytes.Repeat([]byte("shared, shared too,,\xff\xff\xff\x7f\x00\x00\x00\x80"), 90))
	f.Fuzz(func(t *testing.T, data []byte) {
		for physical := range format.FixedLenByteArray + 1 {
			leaf := &datatype.Node{SchemaElement: datatype.LeafSchema("x", physical, nil)}
			leaf.TypeLength.Set(3)
			d, _ := newDictionary(leaf, data, 5)
			for e := range format.ByteStreamSplit + 1 {
				if !decodable(e, physical) {
					continue
				}
				next := newValueDecoder(e, leaf, cursor{data: data}, &d)
				for range 1000 {
					value, ok := next()
					if !ok {
						break
					}
					if size := int(leaf.ValueSize()); size > 0 && len(value) != size {
						t.Fatalf("%v in %v: got %d bytes", physical, e, len(value))
					}
				}
			}
		}

		words := bytes.Split(data, []byte(","))
		offsets := []uint32{0}
		for i, word := range words {
			offsets = append(offsets, offsets[i]+uint32(len(word)))
		}
		for _, e := range []encoding.Encoding{&parquet.Plain, &parquet.DeltaLengthByteArray, &parquet.DeltaByteArray} {
			page, err := e.EncodeByteArray(nil, bytes.Join(words, nil), offsets)
			wantValues(t, e, format.ByteArray, page, err, words)
		}
		var numbers []int64
		chunks := slices.Collect(slices.Chunk(data[:len(data)/8*8], 8))
		for _, chunk := range chunks {
			numbers = append(numbers, int64(le.Uint64(chunk)))
		}
		for _, e := range []encoding.Encoding{&parquet.Plain, &parquet.DeltaBinaryPacked, &parquet.ByteStreamSplit} {
			page, err := e.EncodeInt64(nil, numbers)
			wantValues(t, e, format.Int64, page, err, chunks)
		}
	})
}

func wantValues(t *testing.T, e encoding.Encoding, physical format.Type, page []byte, err error, want [][]byte) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	next := newValueDecoder(
		e.Encoding(),
		&datatype.Node{SchemaElement: datatype.LeafSchema("x", physical, nil)},
		cursor{data: page},
		nil,
	)
	for i := range want {
		if got, ok := next(); !ok || !bytes.Equal(got, want[i]) {
			t.Fatalf("%v, value %d: got %q, %t, want %q", e, i, got, ok, want[i])
		}
	}
}
