package table

// TextSize bounds the length of the text that a prompt gets from the cell, without making it.
func (c Column) TextSize(row Row) int {
	// JSON takes up to six bytes for one, as in \u0000, and fewer for a number's.
	const spelledOut = 6
	size := len(row.cell(c.index))
	if c.form == parquetForm && c.node.kind != stringKind && !c.messages && !c.tokenIDs {
		return spelledOut*size + c.node.keyBytes(row.cell(c.index))
	}
	return size
}

// Empty reports whether the cell is a text of no characters.
func (c Column) Empty(row Row) bool {
	const framing = 32 // more than any format puts round a text
	cell := row.cell(c.index)
	if len(cell) > framing {
		return false
	}
	text, err := c.text(cell)
	return err == nil && len(text) == 0
}
