package bench

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/sluice/sluice/internal/size"
)

// Table gives results as Markdown: a table for each workload, and for each
// benchmark what it ran on.
func Table(results ...*Results) string {
	var out strings.Builder
	for _, r := range results {
		for _, c := range r.Cases {
			fmt.Fprintf(&out, "### %s\n\n%s\n", markdown(r.title(c)), c.table())
			for _, note := range c.notes() {
				fmt.Fprintf(&out, "%s\n\n", markdown(note))
			}
		}
		for _, fact := range r.facts() {
			fmt.Fprintf(&out, "- %s\n", fact)
		}
		out.WriteString("\n")
	}
	return strings.TrimSuffix(out.String(), "\n")
}

func (r *Results) title(c *Case) string {
	w := c.Workload
	prompt := fmt.Sprint(w.SharedTokens + w.MinTokens)
	if w.MaxTokens != w.MinTokens {
		prompt += fmt.Sprint(" to ", w.SharedTokens+w.MaxTokens)
	}
	done := "scored"
	if w.Prompt != "" {
		done = fmt.Sprintf("in and up to %d out", w.OutputTokens)
	} else if w.OutputTokens > 0 {
		done = fmt.Sprintf("in and %d out", w.OutputTokens)
	} else if w.Embed {
		done = "embedded"
	}
	return fmt.Sprintf("%s, %s: %s, %s tokens %s", r.Model, w.Name, counted(w.Rows, "row"), prompt, done)
}

// label names an entry by what sets it apart.
func (c *Case) label(e *Entry) string {
	if e.Budget > 0 {
		return c.series(e) + ", " + mebibytes(e.Budget)
	}
	return c.series(e)
}

// series is a label without the budget.
func (c *Case) series(e *Entry) string {
	parts := []string{e.Program}
	if e.Program == sluiceName {
		parts = append([]string{"Sluice"}, e.Settings...)
	}
	if e.Precision != "" && e.Precision != "auto" {
		parts = append(parts, e.Precision)
	}
	text := strings.Join(parts, " ")
	if e.DeviceBudget > 0 {
		text += ", " + mebibytes(e.DeviceBudget) + " of the GPU"
	}
	if e.Lookahead > 0 {
		text += fmt.Sprint(", lookahead ", e.Lookahead)
	}
	if slices.ContainsFunc(c.Entries, func(other *Entry) bool { return other.Threads != e.Threads }) {
		text += ", " + counted(e.Threads, "thread")
	}
	return text
}

func (c *Case) table() string {
	rows := [][]string{{
		"Program", "Tokens/s", "× best peer", "× peer at that budget",
		"Share of limit", "Peak RSS", "Start-up", "Runs", "Settings",
	}}
	for _, e := range c.Entries {
		row := make([]string, len(rows[0]))
		row[0] = c.label(e)
		row[1] = "not run"
		if e.Error != "" {
			row[1] = "failed"
		}
		if s := e.Summary; s != nil {
			row[1] = s.TokensPerSecond.text(figure)
			row[2] = s.ToBestPeer.text(hundredths)
			row[3] = s.ToSameBudget.text(hundredths)
			if s.Limit != "" {
				row[4] = fmt.Sprintf("%.0f%% of %s", 100*s.Share, s.Limit)
			}
			row[5] = mebibytes(e.peak())
			row[6] = fmt.Sprintf("%.1f s", e.spread(func(r Run) float64 { return r.StartupSeconds }).Median)
			row[7] = fmt.Sprint(len(e.Runs))
			row[8] = strings.Join(e.Settings, " ")
			if r := e.Runs[0].Report; r != nil && r.Residency != nil {
				row[8] = fmt.Sprintf("%s, %s, %s", r.Kernels, r.Residency.Mode, counted(int(r.Passes), "pass"))
			}
		}
		rows = append(rows, row)
	}
	return markdownTable(rows)
}

// markdownTable lays out a header and its rows, without the columns that are empty.
func markdownTable(rows [][]string) string {
	lines := make([]string, len(rows)+1)
	for i := range rows[0] {
		if !slices.ContainsFunc(rows[1:], func(row []string) bool { return row[i] != "" }) {
			continue
		}
		width := 0
		for _, row := range rows {
			width = max(width, len([]rune(markdown(row[i]))))
		}
		for j, row := range rows {
			lines[j+min(j, 1)] += fmt.Sprintf("| %-*s ", width, markdown(row[i]))
		}
		lines[1] += "|" + strings.Repeat("-", width+2)
	}
	return strings.Join(lines, "|\n") + "|\n"
}

func (c *Case) notes() []string {
	notes := slices.Clone(c.Notes)
	for _, e := range c.Entries {
		if e.Error != "" {
			// A traceback ends with its cause.
			lines := strings.Split(strings.TrimSpace(e.Error), "\n")
			notes = append(notes, fmt.Sprintf("%s failed: %s", c.label(e), lines[len(lines)-1]))
		}
	}
	if slices.ContainsFunc(c.measured(), func(e *Entry) bool { return e.Summary.Share > 1 }) {
		notes = append(notes, "A share over 100% means that the limit was measured too low, "+
			"as on a busy machine, or that the weights fit in a cache.")
	}
	shared := slices.ContainsFunc(c.measured(), func(e *Entry) bool {
		r := e.Runs[0].Report
		return r != nil && r.SharedTokens+r.DuplicateRows > 0
	})
	recomputes := func(e *Entry) bool {
		return e.Program != sluiceName && e.Program != sharing && !usesOpenVINO(e.Program)
	}
	if shared && slices.ContainsFunc(c.Entries, recomputes) {
		notes = append(notes, "Sluice computes a shared prefix, or a repeated row, once. "+
			"The peers but "+sharing+", and OpenVINO with --prefix-caching on, compute it for every row.")
	}
	if c.Workload.Prompt != "" && len(c.measured()) > 0 {
		notes = append(notes, c.outputLengths())
	}
	return notes
}

// outputLengths shows whether the programs did like work, on rows that end by themselves.
func (c *Case) outputLengths() string {
	var counts []string
	for _, e := range c.measured() {
		counts = append(counts, fmt.Sprintf("%s %d", c.label(e), e.Runs[0].OutputTokens))
	}
	return "Output tokens: " + strings.Join(counts, ", ") + "."
}

// facts says, in Markdown, what a benchmark ran on.
func (r *Results) facts() []string {
	facts := []string{"Machine: " + r.Hardware}
	for _, threads := range slices.Sorted(maps.Keys(r.Limits)) {
		facts = append(facts, fmt.Sprintf("Limits on %s: %v", counted(threads, "thread"), r.Limits[threads]))
	}
	var versions, kernels []string
	for _, name := range slices.Sorted(maps.Keys(r.Versions)) {
		versions = append(versions, name+" "+r.Versions[name])
	}
	for _, c := range r.Cases {
		for _, e := range c.Entries {
			if e.Program != sluiceName && len(e.Runs) > 0 {
				kernels = append(kernels, e.Program+": "+cmp.Or(e.Runs[0].Kernels, "unknown"))
			}
		}
	}
	facts = append(facts, "Weights: "+size.Format(r.WeightBytes), "Versions: "+strings.Join(versions, ", "))
	if len(kernels) > 0 {
		facts = append(facts, "Instruction sets: "+strings.Join(listOr(kernels), "; "))
	}
	for _, name := range slices.Sorted(maps.Keys(r.Missing)) {
		facts = append(facts, name+" is missing: "+r.Missing[name])
	}
	if !r.Finished {
		facts = append(facts, "This benchmark has not finished.")
	}
	for i, fact := range facts {
		facts[i] = markdown(fact)
	}
	if len(r.Call) > 0 {
		facts = append(facts, "Command: `` "+shellLine(r.Call)+" ``")
	}
	return facts
}

func (s *Spread) text(spell func(float64) string) string {
	switch {
	case s == nil:
		return ""
	case s.Min == s.Max:
		return spell(s.Median)
	}
	return fmt.Sprintf("%s (%s to %s)", spell(s.Median), spell(s.Min), spell(s.Max))
}

// figure gives at least three digits.
func figure(x float64) string {
	switch {
	case x < 10:
		return hundredths(x)
	case x < 100:
		return fmt.Sprintf("%.1f", x)
	}
	return humanize.Comma(int64(math.Round(x)))
}

func hundredths(x float64) string { return fmt.Sprintf("%.2f", x) }

func mebibytes(bytes int64) string { return humanize.Comma((bytes+size.MiB/2)/size.MiB) + " MiB" }

func counted(n int, thing string) string {
	return humanize.Comma(int64(n)) + " " + english.PluralWord(n, thing, "")
}

func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }

var markup = strings.NewReplacer("|", `\|`, "<", `\<`, "*", `\*`)

func markdown(text string) string { return markup.Replace(oneLine(text)) }

func shellLine(words []string) string {
	words = slices.Clone(words)
	for i, word := range words {
		if word == "" || strings.ContainsAny(word, " \t\n'\"\\$`&|;<>(){}[]*?!#~") {
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ")
}
