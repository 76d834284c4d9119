package bench

import (
	"cmp"
	"errors"
	"fmt"
	"html"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
)

// Draw writes results.md, which is the [Table], and two charts to dir: peers.svg,
// a bar for each entry, and budget.svg, throughput against budget. A chart with
// nothing to show is removed.
func Draw(dir string, results ...*Results) error {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	var errs []error
	files := map[string]string{
		"results.md": Table(results...),
		"peers.svg":  peersChart(results),
		"budget.svg": budgetChart(results),
	}
	for name, text := range files {
		if path := filepath.Join(dir, name); text != "" {
			errs = append(errs, os.WriteFile(path, []byte(text), 0o666))
		} else if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

const (
	chartWidth = 800.0
	margin     = 20.0
	// The width of a letter is a generous guess, since the font is the viewer's.
	letterWidth = 7.2
)

// A chart brings its own background, so it can be read on a page of any colour.
const style = `text{font:13px system-ui,-apple-system,"Segoe UI",Helvetica,Arial,sans-serif;fill:#1f2328}
.title{font-weight:600;font-size:14px}.quiet{fill:#59636e}.page{fill:#fff}.grid{stroke:#d8dee4}.range{stroke:#1f2328}
@media(prefers-color-scheme:dark){text{fill:#e6edf3}.quiet{fill:#9198a1}.page{fill:#0d1117}` +
	`.grid{stroke:#30363d}.range{stroke:#e6edf3}}`

// These stand out from both backgrounds. The first is Sluice's.
var colours = []string{"#2f81f7", "#d9730d", "#2da44e", "#bf5ad6", "#e5534b", "#1b9aaa", "#a68a00"}

const peerColour = "#8c959f"

// A canvas is an SVG that grows downwards.
type canvas struct {
	strings.Builder
	y float64
}

func (c *canvas) add(format string, args ...any) { fmt.Fprintf(&c.Builder, format+"\n", args...) }

func (c *canvas) text(x, y float64, anchor, class, text string) {
	printable := strings.Map(func(r rune) rune { return max(r, ' ') }, text) // XML has no control characters.
	escaped := html.EscapeString(printable)
	c.add(`<text x="%.1f" y="%.1f" text-anchor="%s" class="%s">%s</text>`, x, y, anchor, class, escaped)
}

func (c *canvas) line(x1, y1, x2, y2 float64, attributes string) {
	c.add(`<line x1="%.1f" y1="%.1f" x2="%.1f" y2="%.1f" %s/>`, x1, y1, x2, y2, attributes)
}

func (c *canvas) heading(class, text string) {
	c.y += 30
	c.text(margin, c.y, "start", class, text)
}

func (c *canvas) finish(caption string) string {
	if c.y == 0 {
		return ""
	}
	c.heading("quiet", caption)
	const page = `<svg xmlns="http://www.w3.org/2000/svg" ` +
		`width="%.0f" height="%.0f" viewBox="0 0 %.0[1]f %.0[2]f" role="img">
<title>%s</title>
<style>%s</style>
<rect class="page" width="100%%" height="100%%" rx="6"/>
%s</svg>
`
	return fmt.Sprintf(page, chartWidth, c.y+margin, html.EscapeString(caption), style, c.String())
}

func (c *Case) measured() []*Entry {
	return slices.DeleteFunc(slices.Clone(c.Entries), func(e *Entry) bool { return e.Summary == nil })
}

func peersChart(results []*Results) string {
	const pitch, thickness, valueWidth = 24, 16, 250
	var left float64
	for _, r := range results {
		for _, c := range r.Cases {
			for _, e := range c.measured() {
				left = max(left, min(margin+letterWidth*float64(len(c.label(e)))+8, chartWidth/2))
			}
		}
	}
	var svg canvas
	for _, r := range results {
		for _, c := range r.Cases {
			var top float64
			for _, e := range c.measured() {
				top = max(top, e.Summary.TokensPerSecond.Max)
			}
			if top == 0 {
				continue
			}
			svg.heading("title", r.title(c))
			svg.y += 4
			x := func(rate float64) float64 { return left + rate/top*(chartWidth-valueWidth-left) }
			for _, e := range c.measured() {
				svg.y += pitch
				rate := e.Summary.TokensPerSecond
				colour := peerColour
				middle := svg.y - 4.5
				value := figure(rate.Median)
				if e.Program == sluiceName {
					colour = colours[0]
				}
				if ratio := e.Summary.ToBestPeer; ratio != nil {
					value += fmt.Sprintf(" (%.2f×)", ratio.Median)
				}
				svg.text(left-8, svg.y, "end", "", c.label(e))
				svg.add(`<rect x="%.1f" y="%.1f" width="%.1f" height="%d" fill="%s"/>`,
					left, middle-thickness/2, x(rate.Median)-left, thickness, colour)
				svg.line(x(rate.Min), middle, x(rate.Max), middle, `class="range" stroke-width="1.5"`)
				svg.text(x(rate.Max)+6, svg.y, "start", "", value)
				svg.text(chartWidth-margin, svg.y, "end", "quiet", "peak "+mebibytes(e.peak()))
			}
			svg.y += 6
		}
	}
	return svg.finish("Tokens/s: the median and the range, with Sluice's ratio to the best peer. " +
		"Each workload has its own scale.")
}

// A curve is the entries that differ only in budget.
type curve struct {
	name    string
	entries []*Entry
}

// budgetChart has a panel for each workload that ran under a budget. Benchmarks
// of the same workload on the same hardware share one.
func budgetChart(results []*Results) string {
	type panel struct{ title, hardware string }
	var panels []panel
	curves := map[panel][]curve{}
	for _, r := range results {
		for _, c := range r.Cases {
			p := panel{r.title(c), r.Hardware}
			for _, e := range c.measured() {
				name := c.series(e)
				if e.Budget > 0 {
					panels = append(panels, p)
				} else if e.Program == sluiceName {
					name += ", no budget"
				} else {
					continue
				}
				i := slices.IndexFunc(curves[p], func(c curve) bool { return c.name == name })
				if i < 0 {
					i = len(curves[p])
					curves[p] = append(curves[p], curve{name: name})
				}
				curves[p][i].entries = append(curves[p][i].entries, e)
			}
		}
	}
	var svg canvas
	for _, p := range listOr(panels) {
		svg.heading("title", p.title)
		svg.plot(curves[p])
	}
	return svg.finish("Tokens/s against the memory budget, on a logarithmic axis: the median and the range.")
}

func (c *canvas) plot(curves []curve) {
	const left, right, height, inset = 76, chartWidth - margin, 220, 40
	var top float64
	var budgets []int64
	for _, curve := range curves {
		slices.SortStableFunc(curve.entries, func(a, b *Entry) int { return cmp.Compare(a.Budget, b.Budget) })
		for _, e := range curve.entries {
			top = max(top, e.Summary.TokensPerSecond.Max)
			if e.Budget > 0 {
				budgets = append(budgets, e.Budget)
			}
		}
	}
	slices.Sort(budgets)
	step := roundStep(top / 5)
	steps := math.Ceil(top / step)
	base := c.y + 20 + height
	y := func(rate float64) float64 { return base - rate/(steps*step)*height }
	x := func(budget int64) float64 {
		least := float64(budgets[0])
		most := float64(budgets[len(budgets)-1])
		if least == most {
			return (left + right) / 2
		}
		return left + inset + math.Log(float64(budget)/least)/math.Log(most/least)*(right-left-2*inset)
	}
	for i := range int(steps) + 1 {
		rate := float64(i) * step
		c.line(left, y(rate), right, y(rate), `class="grid"`)
		c.text(left-8, y(rate)+4, "end", "quiet", humanize.Commaf(math.Round(rate*1e6)/1e6))
	}
	free := 0.0 // This is where the last label ended.
	for _, budget := range budgets {
		label := mebibytes(budget)
		c.line(x(budget), base, x(budget), base+5, `class="grid"`)
		if half := letterWidth * float64(len(label)) / 2; x(budget)-half > free {
			c.text(x(budget), base+20, "middle", "quiet", label)
			free = x(budget) + half
		}
	}
	c.y = base + 26
	for i, curve := range curves {
		colour := colours[i%len(colours)]
		stroke := fmt.Sprintf(`stroke="%s" stroke-width="2"`, colour)
		name := curve.name
		var peak int64
		for j, e := range curve.entries {
			rate := e.Summary.TokensPerSecond
			if e.Budget == 0 {
				stroke = fmt.Sprintf(`stroke="%s" stroke-width="2" stroke-dasharray="6 4"`, colour)
				c.line(left, y(rate.Median), right, y(rate.Median), stroke)
				continue
			}
			if j > 0 {
				last := curve.entries[j-1]
				c.line(x(last.Budget), y(last.Summary.TokensPerSecond.Median), x(e.Budget), y(rate.Median), stroke)
			}
			c.line(x(e.Budget), y(rate.Min), x(e.Budget), y(rate.Max), stroke)
			c.add(`<circle cx="%.1f" cy="%.1f" r="4" fill="%s"/>`, x(e.Budget), y(rate.Median), colour)
			if e.peak() > e.Budget {
				peak = max(peak, e.peak())
			}
		}
		if peak > 0 {
			name += ", which went over its budget, to " + mebibytes(peak)
		}
		c.y += 20
		c.line(left, c.y-4.5, left+26, c.y-4.5, stroke)
		c.text(left+34, c.y, "start", "", name)
	}
}

// roundStep returns the least of 1, 2 or 5 times a power of ten that is at least x.
func roundStep(x float64) float64 {
	power := math.Pow(10, math.Floor(math.Log10(x)))
	for _, m := range []float64{1, 2, 5} {
		if m*power >= x {
			return m * power
		}
	}
	return 10 * power
}
