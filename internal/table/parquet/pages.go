package parquet

import (
	"errors"
	"fmt"
	"io"

	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"

	"github.com/sluice/sluice/internal/table/datatype"
	"github.com/sluice/sluice/internal/table/input"
)

const (
	// maxPageBytes bounds a page, decompressed.
	maxPageBytes = 1 << 30
	// leafBytes covers a leaf's read buffers and bookkeeping.
	leafBytes = 16 << 10
)

// A pageHeader has the fields of Parquet's PageHeader that reading needs, and so no statistics.
type pageHeader struct {
	Type                 format.PageType              `thrift:"1,required"`
	UncompressedPageSize int32                        `thrift:"2,required"`
	CompressedPageSize   int32                        `thrift:"3,required"`
	CRC                  int32                        `thrift:"4,optional"`
	V1                   *dataPageHeader              `thrift:"5,optional"`
	Dictionary           *format.DictionaryPageHeader `thrift:"7,optional"`
	V2                   *dataPageHeaderV2            `thrift:"8,optional"`
}

type dataPageHeader struct {
	NumValues               int32           `thrift:"1,required"`
	Encoding                format.Encoding `thrift:"2,required"`
	DefinitionLevelEncoding format.Encoding `thrift:"3,required"`
	RepetitionLevelEncoding format.Encoding `thrift:"4,required"`
}

type dataPageHeaderV2 struct {
	NumValues                  int32             `thrift:"1,required"`
	Encoding                   format.Encoding   `thrift:"4,required"`
	DefinitionLevelsByteLength int32             `thrift:"5,required"`
	RepetitionLevelsByteLength int32             `thrift:"6,required"`
	IsCompressed               thrift.Null[bool] `thrift:"7,optional"`
}

// A page is the header of a dictionary or data page, of either version.
type page struct {
	format.PageType
	encoding format.Encoding // The values have this encoding.
	count    int64           // The page has so many entries.
	crc      uint32          // This is the checksum of the stored bytes, or 0 if there is none.
	stored   *io.SectionReader

	// Version 2 has its levels first, uncompressed; version 1 has them in the body.
	repBytes, defBytes int64
	body               *io.SectionReader
	codec              format.CompressionCodec
	raw                int64 // The body has so many bytes once it is decompressed.
}

// A pageReader goes through the pages of a column chunk.
type pageReader struct {
	file    io.ReaderAt
	leaf    *datatype.Node
	codec   format.CompressionCodec
	at, end int64
	left    int64 // The pages to come have so many entries.
}

func newPageReader(file io.ReaderAt, chunk *chunkMetadata, leaf *datatype.Node) pageReader {
	extent := chunk.extent()
	return pageReader{
		file:  file,
		leaf:  leaf,
		codec: chunk.Codec,
		at:    extent.First,
		end:   extent.End,
		left:  chunk.NumValues,
	}
}

// next returns io.EOF after the last page.
func (w *pageReader) next() (page, error) {
	for w.left > 0 {
		var h pageHeader
		t := newThriftReader(w.file, w.at, w.end)
		if w.at < 0 || w.at >= w.end || t.decode(&h) != nil || h.CompressedPageSize < 0 {
			return page{}, datatype.Damaged("a page header is unreadable")
		}
		start := t.offset()
		if h.Type == format.DictionaryPage {
			// Early versions of parquet-mr left this header out of the chunk's size.
			w.end += start - w.at
		}
		w.at = start + int64(h.CompressedPageSize)
		if h.Type == format.IndexPage {
			continue
		}
		p, err := w.describe(&h, start)
		if p.PageType != format.DictionaryPage {
			w.left -= p.count
		}
		if err == nil && (w.at > w.end || w.left < 0) {
			err = datatype.Damaged("a page does not fit its column")
		}
		return p, err
	}
	return page{}, io.EOF
}

func (w *pageReader) describe(h *pageHeader, start int64) (page, error) {
	p := page{PageType: h.Type, crc: uint32(h.CRC), codec: w.codec, count: -1}
	switch v1, v2 := h.V1, h.V2; {
	case h.Type == format.DictionaryPage && h.Dictionary != nil:
		p.count = int64(h.Dictionary.NumValues)
	case h.Type == format.DataPage && v1 != nil:
		if w.leaf.RepLevel > 0 && v1.RepetitionLevelEncoding != format.RLE ||
			w.leaf.DefLevel > 0 && v1.DefinitionLevelEncoding != format.RLE {
			return p, errors.New("the levels are not in the RLE encoding, and no other is supported: " +
				"write the file again with a current library")
		}
		p.count = int64(v1.NumValues)
		p.encoding = v1.Encoding
	case h.Type == format.DataPageV2 && v2 != nil:
		p.count = int64(v2.NumValues)
		p.encoding = v2.Encoding
		p.repBytes = int64(v2.RepetitionLevelsByteLength)
		p.defBytes = int64(v2.DefinitionLevelsByteLength)
		if v2.IsCompressed.Valid && !v2.IsCompressed.V {
			p.codec = format.Uncompressed
		}
	}
	levels := p.repBytes + p.defBytes
	stored := w.at - start
	p.stored = io.NewSectionReader(w.file, start, stored)
	p.body = io.NewSectionReader(w.file, start+levels, stored-levels)
	p.raw = int64(h.UncompressedPageSize) - levels
	if p.codec == format.Uncompressed {
		p.raw = stored - levels
	}
	switch size := max(p.raw+levels, stored); {
	case min(p.count, p.repBytes, p.defBytes, p.raw, stored-levels) < 0:
		return p, datatype.Damaged("a page header is unreadable")
	case size > maxPageBytes:
		return p, fmt.Errorf("a page takes %d MiB, over the limit of %d MiB: "+
			"write the file with smaller row groups", size>>20, maxPageBytes>>20)
	case p.PageType == format.DictionaryPage && p.count > 8*p.raw:
		return p, datatype.Damaged(errPageSize)
	}
	return p, nil
}

// streamed reports whether the page is decompressed as it is read: a data page as its
// values are needed, and a dictionary to a scratch file. DuckDB writes a row group's
// text as one PLAIN page of up to 100 MB.
func (p *page) streamed(leaf *datatype.Node) bool {
	suits := p.encoding == format.Plain && leaf.Type.V != format.Boolean
	if p.PageType == format.DictionaryPage {
		suits = leaf.Type.V == format.ByteArray && p.raw > heldDictionaryBytes
	}
	return suits && canStream(p.codec, p.raw)
}

// A chunkCost is the memory that reading a column chunk takes, at most.
type chunkCost struct {
	held      int64 // This is needed throughout, besides leafBytes.
	transient int64 // This is needed for a moment, by one chunk at a time.
}

// measure goes through the pages of a chunk.
func (w *pageReader) measure() (chunkCost, error) {
	state, ok := decoderBytes[w.codec]
	if !ok {
		return chunkCost{}, fmt.Errorf("the codec %v is not supported: write the file with zstd or snappy", w.codec)
	}
	var dictionary, whole, stream, levels, previous, transient int64
	for {
		p, err := w.next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return chunkCost{}, err
		}
		isDictionary := p.PageType == format.DictionaryPage
		if !isDictionary && !decodable(p.encoding, w.leaf.Type.V) {
			const unknown = "the encoding %v of %v values is not supported: write the file with the default encodings"
			return chunkCost{}, fmt.Errorf(unknown, p.encoding, w.leaf.Type.V)
		}
		levels = max(levels, p.repBytes+p.defBytes)
		switch streamed := p.streamed(w.leaf); {
		case streamed && isDictionary:
			dictionary = max(dictionary, 4*p.count)
			transient = max(transient, streamBytes(p.codec, p.body, p.raw)+input.WindowBytes)
		case streamed:
			stream = max(stream, streamBytes(p.codec, p.body, p.raw))
			levels = max(levels, min(p.raw, levelBytes(w.leaf.RepLevel, p.count)+levelBytes(w.leaf.DefLevel, p.count)))
		case isDictionary:
			dictionary = max(dictionary, bufferSize(p.raw)+4*p.count)
			transient = max(transient, p.body.Size())
		default:
			whole = max(whole, bufferSize(p.raw))
			transient = max(transient, p.body.Size())
		}
		if p.encoding == format.DeltaByteArray {
			previous = max(previous, p.raw)
		}
	}
	return chunkCost{held: dictionary + whole + stream + levels + previous, transient: transient + state}, nil
}

// levelBytes bounds the encoded levels of count entries: at worst each is a run.
func levelBytes(maxLevel byte, count int64) int64 {
	if maxLevel == 0 {
		return 0
	}
	return 2*count + 1<<10
}
