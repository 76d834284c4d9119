package cli

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/screen"
	"github.com/sluice/sluice/internal/size"
)

const (
	// lineInterval is how often progress is written where it cannot be redrawn.
	lineInterval = 10 * time.Second
	// The bar's own throttle would draw new text beside the last percentage.
	barInterval = 100 * time.Millisecond
	// announcedBytes is the smallest transfer that gets a line as soon as it starts.
	announcedBytes = 64 * size.MiB

	barWidth = 10
	// barMargin is the rest of a bar's line: the percentage, the ends, and room for a ^C.
	barMargin = 12
)

// A Display shows one activity at a time on standard error: as a bar on a
// terminal, and as a line now and then elsewhere.
type Display struct {
	out      io.Writer
	terminal bool
	activity string
	bar      *progressbar.ProgressBar
	lastLine time.Time
	warned   bool // A row's failure has been shown.
}

// NewDisplay returns a display that shows nothing yet.
func NewDisplay() *Display {
	return &Display{out: os.Stderr, terminal: term.IsTerminal(int(os.Stderr.Fd()))}
}

func (d *Display) show(activity string, done, total int64, text string, announce bool) {
	if activity != d.activity {
		d.Clear()
		d.activity = activity
		d.lastLine = time.Now()
		if announce {
			d.lastLine = time.Time{}
		}
	}
	switch {
	case driven:
		if time.Since(d.lastLine) >= barInterval || done == total {
			text = screen.Escape(text)
			event{Kind: progressEvent, Text: text, Activity: activity, Done: done, Total: total}.write(d.out)
			d.lastLine = time.Now()
		}
	case !d.terminal:
		if time.Since(d.lastLine) >= lineInterval && done != total {
			sayTo(d.out, noteEvent, "%s", text)
			d.lastLine = time.Now()
		}
	case total != 0 && (d.bar == nil || time.Since(d.lastLine) >= barInterval):
		if d.bar == nil {
			d.bar = progressbar.NewOptions64(total,
				progressbar.OptionSetWriter(d.out), progressbar.OptionSetWidth(barWidth),
				progressbar.OptionSetPredictTime(false), progressbar.OptionSetElapsedTime(false),
				progressbar.OptionShowDescriptionAtLineEnd(), progressbar.OptionClearOnFinish())
		}
		// A line that wraps cannot be redrawn.
		if columns, _, err := term.GetSize(int(os.Stderr.Fd())); err == nil && columns > 0 {
			if room := columns - barWidth - barMargin; len(text) > room {
				text = fmt.Sprintf("%.*s…", max(room-1, 0), text)
			}
		}
		d.lastLine = time.Now()
		d.bar.Describe(text)
		_ = d.bar.Set64(done) // A bar that cannot be drawn must not stop the job.
	}
}

// Clear takes the bar off the terminal.
func (d *Display) Clear() {
	if d.bar != nil {
		_ = d.bar.Finish()
		d.bar = nil
	}
}

func (d *Display) download(file string, done, total int64) { d.Bytes("downloading "+file, done, total) }

func (d *Display) hashing(done, total int64) { d.Bytes("hashing the weights, once", done, total) }

// hubWait explains a wait that is long enough to look like a hang.
func (d *Display) hubWait(wait time.Duration, cause error) {
	if wait >= lineInterval/2 {
		d.Clear()
		sayTo(d.out, noteEvent, "waiting %v for the hub: %v", wait.Round(time.Second), cause)
	}
}

func (d *Display) unusedGPU(why error) {
	d.Clear()
	sayTo(d.out, noteEvent, "the GPU is not used: %v", why)
}

// Bytes shows a transfer.
func (d *Display) Bytes(activity string, done, total int64) {
	text := activity + ": " + size.Format(done)
	if total >= 0 {
		text += " of " + size.Format(total)
	}
	d.show(activity, done, total, text, total >= announcedBytes)
}

// Rows shows a job.
func (d *Display) Rows(p sluice.Progress) {
	if p.Rows < p.Total { // Otherwise the summary is about to follow.
		d.RowFailed(p.FirstRowError)
	}
	text := fmt.Sprintf("%s of %s rows, %s tokens/s", humanize.Comma(p.Rows), humanize.Comma(p.Total),
		Rate(float64(p.Tokens)/max(p.Elapsed.Seconds(), 1e-9)))
	if p.Left > 0 {
		text += fmt.Sprintf(", %v left", p.Left.Round(time.Second))
	}
	if p.Reused > 0 {
		text += fmt.Sprintf(", %s reused", humanize.Comma(p.Reused))
	}
	if p.RowErrors > 0 {
		text += fmt.Sprintf(", %s failed", humanize.Comma(p.RowErrors))
	}
	d.show("rows", p.Rows, p.Total, text, false)
}

// RowFailed shows the first cause that it is given, so that a long job with a wrong
// setting can be stopped early.
func (d *Display) RowFailed(cause string) {
	if cause == "" || d.warned {
		return
	}
	d.warned = true
	d.Clear()
	sayTo(d.out, warningEvent, "a row failed: %s", cause)
}

// Merging shows a merge.
func (d *Display) Merging(p sluice.Progress) {
	text := fmt.Sprintf("merged %s of %s rows", humanize.Comma(p.Rows), humanize.Comma(p.Total))
	d.show("merging", p.Rows, p.Total, text, false)
}

// Shards shows a job on many machines.
func (d *Display) Shards(done, total int, text string) {
	d.show("shards", int64(done), int64(total), text, true)
}

// SayShortfalls counts the rows that have no result, or not a whole one.
func SayShortfalls(r *sluice.Report) {
	sayLabels(r)
	if r.RowErrors > 0 {
		Warn("%s failed (see \"error\" in the output); the first: %s", Counted(r.RowErrors, "row"), r.FirstRowError)
	}
	if r.RowsCutOff > 0 {
		Warn("%s reached the limit on output tokens, and %s cut off (finish_reason \"length\")",
			Counted(r.RowsCutOff, "row"), english.PluralWord(int(r.RowsCutOff), "was", "were"))
	}
	if r.RowsTruncated > 0 {
		Warn("--truncate shortened %s (see \"truncated\" in the output)", Counted(r.RowsTruncated, "row"))
	}
	if r.RowsSkipped > 0 {
		Warn("skipped %s of the input: blank, or above its header", Counted(r.RowsSkipped, "row"))
	}
	if r.FilesSkipped > 0 {
		Warn("skipped %s in the input's folders: not named as a table, or a link to one that was read; the first: %s",
			Counted(r.FilesSkipped, "file"), r.FirstSkippedFile)
	}
	if r.Legacy {
		Warn("the output was made with an earlier version's defaults, faults included (see CHANGELOG.md): " +
			"to start again with today's, run the job, or each shard, with --overwrite and without --legacy")
	}
}

// Rate spells a speed, which for a large model may be under one.
func Rate(perSecond float64) string {
	if perSecond < 10 {
		return fmt.Sprintf("%.1f", perSecond)
	}
	return humanize.Comma(int64(perSecond))
}

// Counted spells a number of things.
func Counted(n int64, thing string) string {
	return humanize.Comma(n) + " " + english.PluralWord(int(n), thing, "")
}
