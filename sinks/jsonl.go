package sinks

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"

	"github.com/zeebo/xxh3"

	"github.com/sluice/sluice/internal/table"
)

const (
	writeBuffer = 64 << 10
	// resultBytes allows for one row's results, whose size a layout does not say.
	resultBytes = 256 << 10
)

type jsonlEncoder struct {
	work *workspace
	w    *bufio.Writer
	hash *xxh3.Hasher
	line func([]byte, table.Row, []any) []byte
	kept []table.Column
	keys [][]byte // each with the punctuation around it
}

// jsonlFootprint leaves out the text of a cell too large for the write buffer:
// that is garbage as soon as it is written.
func jsonlFootprint(c columns) int64 {
	return writeBuffer + resultBytes + int64(len(c.kept)+len(c.own))*256
}

func startJSONL(o *Output) (encoder, error) {
	out, err := o.work.create(outputName)
	if err != nil {
		return nil, err
	}
	c := o.columns
	e := &jsonlEncoder{work: o.work, hash: xxh3.New(), line: o.layout.Line, kept: c.kept}
	e.w = bufio.NewWriterSize(io.MultiWriter(out, e.hash), writeBuffer)
	before := byte('{')
	addKey := func(name string) {
		e.keys = append(e.keys, append(table.AppendJSONString([]byte{before}, []byte(name)), ':'))
		before = ','
	}
	for _, column := range c.kept {
		addKey(column.Name())
	}
	for _, f := range c.own {
		addKey(f.Name)
	}
	return e, nil
}

func (e *jsonlEncoder) write(row table.Row, own []any) (full bool, err error) {
	if e.line != nil {
		_, err = e.w.Write(table.StrictJSON(e.line(e.w.AvailableBuffer(), row, own)))
		return false, err
	}
	for i, key := range e.keys {
		text := append(e.w.AvailableBuffer(), key...)
		if i < len(e.kept) {
			text = table.StrictJSON(e.kept[i].AppendJSON(text, row))
		} else {
			text = appendJSON(text, own[i-len(e.kept)])
		}
		_, _ = e.w.Write(text) // the writer keeps its error
	}
	_, err = e.w.WriteString("}\n")
	return false, err
}

func (*jsonlEncoder) next() {}

// JSON Lines has no place for a receipt, so that goes in a hidden file beside it.
// The two cannot be replaced at once: the receipt goes first, and keeps the one
// for the output that it finds.
func (e *jsonlEncoder) publish(ctx context.Context, path string, r receipt) error {
	if err := e.w.Flush(); err != nil {
		return err
	}
	r.Digest = digest(e.hash)
	receipts := []receipt{r}
	if old, ok := jsonlReceipt(ctx, path); ok && old.Digest != r.Digest {
		receipts = append(receipts, old)
	}
	if ctx.Err() != nil { // the old receipt may not have been found
		return context.Cause(ctx)
	}
	out, err := e.work.create(receiptName)
	if err == nil {
		err = json.NewEncoder(out).Encode(receipts)
	}
	if err == nil {
		err = e.work.place(receiptName, receiptPath(path))
	}
	if err != nil {
		return err
	}
	return e.work.place(outputName, path)
}

func receiptPath(path string) string {
	return filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+workSuffix)
}

func digest(h *xxh3.Hasher) string { return fmt.Sprintf("%x", h.Sum128().Bytes()) }

func jsonlReceipt(ctx context.Context, path string) (receipt, bool) {
	var receipts []receipt
	if text, err := os.ReadFile(receiptPath(path)); err != nil || json.Unmarshal(text, &receipts) != nil {
		return receipt{}, false
	}
	hash := xxh3.New()
	err := copyFile(ctx, hash, path)
	for _, r := range receipts {
		if err == nil && r.Digest == digest(hash) {
			return r, true
		}
	}
	return receipt{}, false
}

func copyFile(ctx context.Context, to io.Writer, path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	defer context.AfterFunc(ctx, func() { _ = f.Close() })()
	_, err = io.Copy(to, f)
	return cmp.Or(context.Cause(ctx), err)
}

func appendJSON(dst []byte, value any) []byte {
	switch v := value.(type) {
	case string:
		return table.AppendJSONString(dst, []byte(v))
	case json.RawMessage:
		return append(dst, table.StrictJSON(v)...)
	case bool:
		return strconv.AppendBool(dst, v)
	case int32:
		return strconv.AppendInt(dst, int64(v), 10)
	case int64:
		return strconv.AppendInt(dst, v, 10)
	case float32:
		return table.AppendJSONFloat(dst, float64(v), 32)
	case float64:
		return table.AppendJSONFloat(dst, v, 64)
	case []int32:
		return appendJSONList(dst, v)
	case []float32:
		return appendJSONList(dst, v)
	}
	return append(dst, "null"...)
}

func appendJSONList[T int32 | float32](dst []byte, list []T) []byte {
	dst = append(dst, '[')
	for i, item := range list {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = appendJSON(dst, item)
	}
	return append(dst, ']')
}
