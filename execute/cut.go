package execute

import (
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/loader"
)

const (
	// cutRows divides every cut of a matrix: it is a whole number of the
	// kernels' panels, of a pack's blocks, and of every operand's grain.
	cutRows = 64
	// alignment is what tensor cores want of a matrix, in bytes.
	alignment = 256
)

// headColumns is the most logits that a row holds at a time. A GPU needs more to fill its cores.
func (l *Lane) headColumns() int {
	if l.traits.Discrete {
		return 8192
	}
	return 2048
}

// A Pass is a lane whose weights have been cut into units.
type Pass struct {
	*Lane
	Units []Unit // The units are in the order of their use.

	pieces []piece
}

// A Unit is the weights that travel together: whole matrices, or a slice of the
// rows of a large one.
type Unit struct {
	Parts  []Part // The matrices come first, and then the scales of those that have them.
	Size   int    // The buffer that holds the unit has this many bytes.
	Stored int    // This many bytes are read from the checkpoint.
	// Blocks, if not 0, says that it can cross to a discrete device as it is stored,
	// to be unpacked there from this many blocks.
	Blocks int
	// EveryToken is false for a unit that only the tokens that need logits pass
	// through. It has less computing to hide its reads behind.
	EveryToken bool
	Widening   Widening // It is zero on the CPU, and for an expert.

	packed bool // At least one part is.
	planes int  // This many parts are scales.
}

// A Part is consecutive rows of one matrix, or of its plane of scales.
type Part struct {
	Tensor       string
	Row, Rows    int
	Extent       loader.Extent
	Offset       int // The extent begins here in the unit's buffer.
	StoredOffset int // The extent begins here among the bytes that are read.
	Bytes        int // The rows themselves have this many bytes.

	source  *constant
	operand device.Operand // The rows are multiplied in this type.
	byHeads bool           // Each head takes some of the rows, so they must stay rows.
	plane   int32          // If the source has scales, this is their place among the unit's planes.

	start, widenedStart int // The rows begin here once the unit is repacked, and once it is widened.
}

// Start is where the rows begin in the unit's buffer, before or after [Lane.Repack].
// On a discrete device, repacked parts lie back to back in the unit's order, so that the
// device can take neighbouring matrices for one.
func (p *Part) Start(repacked bool) int {
	if repacked {
		return p.start
	}
	return p.Offset + p.Extent.Lead
}

// Repack does once, for a unit that stays, what would slow every pass. It moves the
// rows in the buffer to an aligned place, where a file seldom has them,
// and lets the device arrange them. On a discrete device, the upload puts them there.
func (l *Lane) Repack(u *Unit, buffer Buffer) {
	for _, part := range u.Parts {
		copy(buffer.Host()[part.Start(true):][:part.Bytes], buffer.Host()[part.Start(false):])
	}
	for i, part := range u.Parts[:u.matrices()] {
		if m := l.unitMatrix(u, i, Lease{Buffer: buffer, Repacked: true}); m.Arranged {
			l.library.Arrange(m, part.operand)
		}
	}
}

// matrices is the number of matrices in the unit.
func (u *Unit) matrices() int { return len(u.Parts) - u.planes }

// unitMatrix finds the matrix at an index among a unit's, in the unit's lease. A tied head is
// never arranged, because embeddings are gathered from its rows.
func (l *Lane) unitMatrix(u *Unit, index int, lease Lease) device.Matrix {
	part := &u.Parts[index]
	if lease.Widened && part.widens() {
		m, bytes := part.widenedMatrix()
		m.Buffer = lease.Slice(part.widenedStart, bytes)
		return m
	}
	m := part.storedMatrix()
	m.Buffer = part.within(lease)
	m.Arranged = lease.Repacked && !l.traits.Discrete && part.Tensor != l.table.tensor.Name && !part.byHeads
	if plane := u.planeOf(index); plane != nil {
		m.Scales.Buffer = plane.within(lease)
	}
	return m
}

// planeOf is the scales of the matrix at an index among a unit's, or nil if it has none.
func (u *Unit) planeOf(index int) *Part {
	if u.Parts[index].source.scales == nil {
		return nil
	}
	return &u.Parts[u.matrices()+int(u.Parts[index].plane)]
}

// storedMatrix describes a matrix as the checkpoint has it, without buffers.
func (p *Part) storedMatrix() device.Matrix {
	m := p.source.matrix(p.Rows)
	if p.source.scales != nil {
		m.Scales.First = p.Row % p.source.whole[0] % m.Scales.Rows
	}
	return m
}

// within finds a part that is as stored in its unit's lease.
func (p *Part) within(lease Lease) Buffer {
	if lease.Widened {
		return lease.Slice(p.widenedStart, p.Bytes)
	}
	return lease.Slice(p.Start(lease.Repacked), p.Bytes)
}

// Packed reports whether what is read for u must be unpacked.
func (u *Unit) Packed() bool { return u.packed }

func (u *Unit) String() string {
	first, last := u.Parts[0], u.Parts[u.matrices()-1]
	return fmt.Sprintf("%s row %d to %s row %d", first.Tensor, first.Row, last.Tensor, last.Row+last.Rows-1)
}

// A piece is one launch: a node, or columns lo to hi of a product.
type piece struct {
	*node
	lo, hi int
	unit   int // This is -1 if the piece needs no unit.
	part   int // This is the index of the piece's first matrix in that unit.
}

// Cut divides the weights into units of about the given size. A size too small
// for the thinnest slice of some matrix is raised to that.
func (l *Lane) Cut(unitBytes int) *Pass { return l.cut(unitBytes, false) }

// CutGrouped is like [Lane.Cut], but consecutive products of one input, such as those for
// queries, keys and values, share a unit if they fit one.
func (l *Lane) CutGrouped(unitBytes int) *Pass { return l.cut(unitBytes, true) }

func (l *Lane) cut(unitBytes int, grouped bool) *Pass {
	p := &Pass{Lane: l}
	for _, n := range l.nodes {
		unitBytes = max(unitBytes, l.grain(n)*n.rowBytes())
	}
	filled := 0
	for i, n := range l.nodes {
		if n.rowBytes() == 0 {
			p.pieces = append(p.pieces, piece{n, 0, n.width, -1, 0})
			continue
		}
		if grouped {
			if group := groupBytes(l.nodes[i:]); group <= unitBytes && filled+group > unitBytes {
				filled = unitBytes // The next piece begins a unit.
			}
		}
		grain := l.grain(n)
		most := unitBytes / n.rowBytes()
		if n == l.logits {
			most = min(most, l.headColumns())
		}
		grains := ceilDiv(n.width, grain)
		count := ceilDiv(grains, most/grain)
		for s := range count {
			lo := grains * s / count * grain
			hi := min(grains*(s+1)/count*grain, n.width)
			bytes := (hi - lo) * n.rowBytes()
			packed := n.weights[0].extent(l.checkpoint, n.weightRow(lo), 1).Packed
			// An adapter's matrices are too thin for units of their own.
			if len(p.Units) == 0 || filled+bytes > unitBytes ||
				p.Units[len(p.Units)-1].Packed() != packed && !n.weights[0].adapts {
				p.Units = append(p.Units, Unit{})
				filled = 0
			}
			filled += bytes
			p.addPiece(n, lo, hi)
		}
	}
	if l.traits.Discrete {
		for i := range p.Units {
			l.planWidening(&p.Units[i])
		}
	}
	return p
}

// groupBytes is the weights of the first of some nodes, and of the products straight after it that have its input.
func groupBytes(nodes []*node) (bytes int) {
	for _, n := range nodes {
		if n.rowBytes() > 0 && n.in[0] != nodes[0].in[0] {
			break
		}
		bytes += n.width * n.rowBytes()
	}
	return bytes
}

// byHeads reports whether a node gives each head a matrix of its own.
func (n *node) byHeads() bool { return n.kind == device.HeadLinear || n.kind == device.HeadLinearT }

// weightRow is the row of a node's matrices at which a cut at a column of its result falls.
func (n *node) weightRow(column int) int {
	if n.byHeads() {
		return column * n.weights[0].shape[0] / n.width
	}
	return column
}

// inputColumn is the column of a node's input from which the result is computed after such a cut.
func (n *node) inputColumn(column int) int {
	if n.byHeads() {
		return column * n.in[0].width / n.width
	}
	return 0
}

// grain is the number of a node's columns at whose multiples it may be cut.
func (l *Lane) grain(n *node) int {
	if n.byHeads() {
		return n.width * n.group / n.weights[0].shape[0]
	}
	if n == l.logits {
		return min(device.SampleTile, n.width)
	}
	return min(cutRows, n.width)
}

// rowBytes is the bytes of weights that a column of a node needs.
func (n *node) rowBytes() (bytes int) {
	for _, w := range n.matrices() {
		bytes += ceilDiv(w.streamedBytes(n.weightRow(n.width)), n.width)
	}
	return bytes
}

// addPiece puts a slice of a product in the last unit.
func (p *Pass) addPiece(n *node, lo, hi int) {
	u := &p.Units[len(p.Units)-1]
	p.pieces = append(p.pieces, piece{n, lo, hi, len(p.Units) - 1, u.matrices()})
	u.EveryToken = u.EveryToken || n.everyToken
	for _, w := range n.matrices() {
		p.add(u, w, n.weightRow(lo), n.weightRow(hi)-n.weightRow(lo), n.in[0].operand)
		u.Parts[u.matrices()-1].byHeads = n.byHeads()
	}
}

// add puts some rows of a matrix in a unit, with their scales.
func (l *Lane) add(u *Unit, w *constant, row, rows int, operand device.Operand) {
	matrix := Part{
		Tensor:  w.tensor.Name,
		Row:     w.first + row,
		Rows:    rows,
		Extent:  w.extent(l.checkpoint, row, rows),
		Bytes:   rows * w.rowBytes(),
		source:  w,
		operand: operand,
		plane:   int32(u.planes),
	}
	l.insert(u, u.matrices(), matrix)
	if w.scales == nil {
		return
	}
	plane := Part{Tensor: w.scales.Name, Row: w.scaleRow(matrix.Row)}
	plane.Rows = w.scaleRow(matrix.Row+rows-1) + 1 - plane.Row
	plane.Bytes = plane.Rows * w.scaleRowBytes()
	plane.Extent = l.checkpoint.Extent(w.scales.Tensor, int64(plane.Row)*int64(w.scaleRowBytes()), int64(plane.Bytes))
	l.insert(u, len(u.Parts), plane)
	u.planes++
}

// insert gives a part a place in a unit's list, and room at the end of its buffers.
func (l *Lane) insert(u *Unit, at int, part Part) {
	e := part.Extent
	// A lead would leave the rows out of line.
	if l.unpacks && e.Blocks() > 0 && e.Lead == 0 && (u.Blocks > 0 || len(u.Parts) == 0) {
		u.Blocks += e.Blocks()
	} else {
		u.Blocks = 0
	}
	part.Offset, part.StoredOffset = u.Size, u.Stored
	u.Parts = slices.Insert(u.Parts, at, part)
	u.packed = u.packed || e.Packed
	u.Size += e.Size
	u.Stored += e.Stored
	l.placeParts(u)
}

// placeParts says where a unit's parts begin once they are repacked. An extent's size is a multiple
// of the alignment, so they fit the unit's buffer.
func (l *Lane) placeParts(u *Unit) {
	next := 0
	for i := range u.Parts {
		part := &u.Parts[i]
		if l.traits.Discrete {
			part.start = next
			next += aligned(part.Bytes)
		} else {
			part.start = part.Offset + part.Extent.Lead&^(alignment-1)
		}
	}
}

func aligned(bytes int) int { return ceilDiv(bytes, alignment) * alignment }

func ceilDiv(a, b int) int { return (a + b - 1) / b }
