package tokenizer

// AppendWithSpecial is [Tokenizer.AppendToken], but it spells a special token too.
func (t *Tokenizer) AppendWithSpecial(dst []byte, id int32) []byte {
	if id >= 0 && t.added.special.has(id) {
		if p := t.added.byID(id); p != nil {
			return append(dst, p.token.Content...)
		}
	}
	return t.AppendToken(dst, id)
}
