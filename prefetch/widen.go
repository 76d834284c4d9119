package prefetch

import "context"

// widen spends a discrete device's room on keeping units widened, once every weight stays there as stored.
func (f *filler) widen() {
	if !f.discrete() || !f.keepsEverything() {
		return
	}
	scratch := 0
	for i := range f.pass.Units {
		scratch = max(scratch, f.pass.Units[i].Widening.Scratch)
	}
	room := f.headroom().device - int64(scratch)
	if room < 0 {
		return
	}
	for i := range f.Units {
		u := &f.pass.Units[i]
		if more := int64(u.Widening.Size - u.Size); u.Widening.Size > 0 && more <= room {
			f.Units[i].Widened = true
			room -= more
		}
	}
}

// pinnedSize is what a unit takes if it is Pinned.
func (p *Plan) pinnedSize(unit int) int {
	if p.Units[unit].Widened {
		return p.pass.Units[unit].Widening.Size
	}
	return p.pass.Units[unit].Size
}

// readWidened preloads a unit that the plan keeps widened.
func (l *preloader) readWidened(ctx context.Context, i int, through *hostBuffers) error {
	u, rows := &l.units[i], through.buffer.Host()
	if err := l.fetch(ctx, l.units, i, through.staging, rows, &l.transfers.preloads); err != nil {
		return err
	}
	defer l.transfers.uploads.end(rowsBytes(u), l.transfers.uploads.begin())
	return l.widener.Upload(u, rows, l.kept[i])
}
