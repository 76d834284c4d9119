package stages

import (
	"cmp"

	"github.com/sluice/sluice/internal/prompt"
	"github.com/sluice/sluice/internal/table"
)

const (
	// ordinaryRow is the size of row, in bytes, that every plan has room to read and write.
	ordinaryRow = 64 << 10
	// heapFactor bounds the heap of a row as it is written, over its size. The worst
	// is a list of one-digit numbers, as the Parquet writer takes it apart.
	heapFactor = 16
	// writtenToken is the same for one id in a list of results.
	writtenToken = 2 * heapFactor
	// slack is the heap that the collector keeps, over what is live.
	slack = 1.5
	// copies is how many times a row's text exists at once: in the row, as a cell,
	// in the prompt and in the conversation.
	copies = 4
	// templateCopies is how many more a chat template makes of a text that may fit, as it joins strings.
	templateCopies = 4
	// A message takes many times its JSON while it is rendered, up to the limit on JSON values.
	messageFactor, allMessages = 48, 32 << 20
)

// A Size is what is known of a row before it is rendered.
type Size struct {
	Row      int  // in bytes
	Text     int  // at least the bytes of text in its prompt
	Messages bool // it may be a list of messages
}

func (in *Input) sizeOf(row table.Row) Size {
	size := Size{Row: row.Size(), Messages: !in.OnlyText}
	if len(in.TextSizes) == 0 {
		size.Text = size.Row
	}
	for _, text := range in.TextSizes {
		size.Text += text(row)
	}
	return size
}

// pendingCost bounds the heap of a row that is not yet tokenized.
func (in *Input) pendingCost(size Size) int64 {
	tokenized := in.cost(size.Row, cmp.Or(in.Context, size.Text), in.Reserve) + in.partsCost(in.Parts, size.Text)
	return tokenized + int64((copies-1)*size.Text+in.Rules.Bytes(in.Context)) + in.tokenizingCost(size)
}

// tokenizingCost bounds what a text takes only while it is rendered and tokenized.
func (in *Input) tokenizingCost(size Size) int64 {
	if in.Tokenizer == nil {
		return 0
	}
	bytes := prompt.Heap(in.Tokenizer, size.Text, in.Context) + templateCopies*int64(size.Text)
	if size.Messages {
		bytes += min(messageFactor*int64(size.Text), allMessages)
	}
	return bytes
}

// excess returns what a row needs besides leastBytes, if it passes alone.
func (in *Input) excess(size Size) int64 {
	written := heapFactor * int64(size.Row-ordinaryRow)
	if in.Context == 0 && in.Tokenizer != nil { // its ids are its result, and each byte may be one
		written += writtenToken * int64(size.Text)
	}
	return max(written, int64(slack*float64(in.pendingCost(size)))-in.leastBytes(), 0)
}

// cost bounds the heap of a tokenized row. A token of output is an id, a
// log-probability and its text, as bytes and as a string.
func (in *Input) cost(size, tokens, reserve int) int64 {
	return int64(rowOverhead + size + 5*tokens + 32*reserve + 5*in.Values)
}

// generationCost is what a tokenized row's adjustments, and its own stop strings, add to its cost.
func (in *Input) generationCost(r *Row) int64 {
	if r.Generation != nil {
		return int64(r.Generation.Footprint(len(r.Prompt) + r.Reserve))
	}
	return int64(in.Rules.Bytes(len(r.Prompt) + r.Reserve))
}

// partsCost is what parts, with so many tokens in all, add to that.
func (in *Input) partsCost(parts, tokens int) int64 {
	return int64(parts)*in.cost(0, 0, 0) + int64(10*min(tokens, parts*in.Context))
}

func (in *Input) leastBytes() int64 {
	// A row has let go of its adjustments by the time that it is written.
	row := int64(max(heapFactor*ordinaryRow, copies*ordinaryRow+in.Rules.Bytes(in.Context)))
	return int64(slack * float64(row+in.cost(0, in.Context, in.Reserve)+in.partsCost(in.Parts, ordinaryRow)))
}
