package prefetch

import (
	"math"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/device"
)

// These stand in when everything fits, and only their ratios matter.
var (
	typicalSpeeds    = Speeds{Device: execute.Speed{PerPass: 1e-10, PerToken: 1.2e-11}, Disk: 5e8, Unpack: 1e9}
	typicalGPUSpeeds = Speeds{Device: execute.Speed{PerPass: 8e-13, PerToken: 5e-15}, Disk: 3e9, Unpack: 1e9, Bus: 2.5e10}
)

// A stretch is the totals of the units that the same tokens pass through.
type stretch struct{ values, read, uploaded, unpacked float64 }

// forecast models a job as full waves followed by a tail, in which no rows are
// left to admit and the last ones finish.
func (p *Plan) forecast(job *Demands, s Speeds) Forecast {
	var body, head stretch
	for i, placed := range p.Units {
		u, in := &p.pass.Units[i], &head
		if u.EveryToken {
			in = &body
		}
		if placed.Placement == Streamed {
			in.read += float64(u.Stored)
		}
		if placed.Placement != Pinned {
			in.uploaded += float64(imageBytes(u))
		}
		if placed.Placement != Pinned && u.Packed() && !p.discrete() {
			in.unpacked += float64(u.Size)
		}
	}
	everyToken, drawing := job.Lane.MatrixValues()
	body.values, head.values = float64(everyToken), float64(drawing)
	rows := job.Rows
	// Attention runs at about half the rate of a float32 product.
	attention := 2 * float64(job.Lane.AttentionValues()*job.Lane.Operand().PerWord()) * (rows.Shared + workOf(rows)/2) * s.Device.PerToken
	var page float64
	for _, bytes := range job.Lane.LayerPages() {
		page += float64(bytes)
	}
	var perUpload float64 // seconds for a byte
	if p.discrete() && s.Bus > 0 {
		perUpload = 1 / s.Bus
	}
	expertsRead, expertsUploaded := p.sizer.missing(p.Bank)
	var seconds, waiting, forBus float64
	wait := func(count, total, reading, uploading float64) {
		if seconds, waiting = seconds+count*total, waiting+count*total; uploading > reading {
			forBus += count * total
		}
	}
	passes := func(count, tokens, drawing float64) {
		body := body
		running := drawing
		if rows.Scored {
			running = max(1, tokens/workOf(rows))
		}
		live := running*float64(pagesFor(workOf(rows)-rows.Output/2)) + float64(pagesFor(rows.Shared))
		if p.discrete() { // a GPU's attention is bound by reading the pages, of 16-bit values
			seconds += count * live * page / 2 * s.Device.PerPass
		}
		if p.Spill {
			// A pass reads every live page and writes those it changes, in pieces too small for the disk's full speed.
			const scattering = 2
			fresh := (tokens - running) / device.PageTokens
			if !p.SpillToHost {
				body.read += scattering * page * (live + running + 2*fresh)
			}
			// Downloads have the bus's other direction, and a scored row's fresh pages are all its live ones.
			if body.uploaded += page * live; !rows.Scored {
				body.uploaded += page * fresh
			}
		}
		if p.Bank != nil {
			// A pass reads, and goes over, each expert that any of its tokens takes.
			routed := job.Lane.Routed()
			taken := 1 - math.Pow(1-routed, tokens)
			if read, uploaded := taken*float64(expertsRead), taken*float64(expertsUploaded); p.Bank.Scratch > p.Bank.Chunk {
				body.read, body.uploaded = body.read+read, body.uploaded+uploaded
			} else { // nothing is read while an expert is in use
				wait(count, read/s.Disk+uploaded*perUpload, read/s.Disk, uploaded*perUpload)
			}
			seconds += count * max(taken/routed-1, 0) * body.values * s.Device.PerPass
		}
		for i, in := range []stretch{body, head} {
			compute := in.values * (s.Device.PerPass + []float64{tokens, drawing}[i]*s.Device.PerToken)
			if in.unpacked > 0 && s.Unpack > 0 {
				compute += in.unpacked / s.Unpack / float64(job.Threads)
			}
			seconds += count * compute
			// With one slot, filling it and emptying it take turns.
			reading, uploading := in.read/s.Disk, in.uploaded*perUpload
			coming := max(reading, uploading)
			if p.Lookahead == 1 {
				coming = reading + uploading
			}
			if p.depth() > 1 {
				coming = max(0, coming-compute)
			}
			wait(count, coming, reading, uploading)
		}
		seconds += count * tokens * attention
	}

	count, wave := float64(max(rows.Count, 1)), float64(p.Shape.Tokens)
	if rows.Scored {
		wave = float64(p.Shape.Sequences)
	}
	held := max(1, min(float64(p.Shape.Sequences), float64(p.Pages-pagesFor(rows.Shared))/pagesOf(rows)))
	if held < count {
		wave = min(wave, held*workOf(rows)/rows.Output)
	}
	inFlight := min(held, max(1, decodingOf(rows, p.Shape.Tokens)))
	// Rows that began together end together; rows that came one by one thin out.
	spread := min(1, inFlight*(workOf(rows)-rows.Output+1)/wave/rows.Output)
	tail, tailPasses := inFlight*(1-spread/2), rows.Output-1
	tokens := count*workOf(rows) + rows.Shared - tail*tailPasses
	wave = min(wave, tokens)
	draws, each := count*rows.Output-tail*tailPasses, rows.Prompt+rows.Output
	if rows.Scored {
		draws, each = tokens, rows.Prompt
	}
	passes(tokens/wave, wave, draws*wave/tokens)
	passes(tailPasses, tail, tail)

	f := Forecast{
		Seconds: seconds, TokensPerSecond: count * each / seconds,
		Limit: Compute, Waiting: waiting / seconds, Wave: int(wave), Rows: rows, Speeds: s,
	}
	if coming := max((body.read+float64(expertsRead))/s.Disk, (body.uploaded+float64(expertsUploaded))*perUpload); coming > 0 {
		f.BreakEven = int(coming / (body.values * s.Device.PerToken))
	}
	if f.Waiting > 0.1 {
		if f.Limit = Disk; forBus > waiting/2 {
			f.Limit = Bus
		}
	}
	return f
}
