package prefetch

import (
	"math"
	"sort"

	"github.com/sluice/sluice/execute"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/size"
)

// This file leaves room in a plan for speculation. Nothing says in advance how many guesses will be
// right, so they get only as much as the job can spare if none is.

const (
	// maxGuessLoss is how much slower a job may be forecast to get, for want of the memory that guesses take.
	maxGuessLoss = 1.018
	// rowGuesses is the most guesses for each row that are worth planning for.
	rowGuesses = 12
	// The table has about tokenTableBytes for each token that the job generates, up to largestTable.
	tokenTableBytes, largestTable = 128, 16 * size.MiB
)

// Guesses is the room that a plan has for speculation. With none, rows still guess from their own
// text while a pass waits, as far as the wave has room.
type Guesses struct {
	// Tokens is how many guesses a typical wave has room for.
	Tokens int `json:"tokens"`
	// FreeTokens take about as long to compute as the device takes to go over the weights in its own memory.
	FreeTokens int `json:"free_tokens"`
	// TableBytes is for which tokens have followed which.
	TableBytes int `json:"table_bytes"`
	// Adjustments is how many the samples of a wave's guesses may have in all.
	Adjustments int `json:"adjustments,omitempty"`
}

func (g Guesses) bytes() int64 {
	return int64(g.TableBytes) + int64(g.Adjustments)*int64(device.SizeOf[execute.Adjustment]())
}

func (g Guesses) inRange() bool {
	return min(g.Tokens, g.FreeTokens, g.TableBytes, g.Adjustments) >= 0 &&
		max(g.Tokens, g.FreeTokens, g.TableBytes, g.Adjustments) <= math.MaxInt32
}

// Overlaps reports whether streamed weights come while the device computes.
func (p *Plan) Overlaps() bool { return p.depth() > 1 }

// withGuesses returns a plan like the given one, with as much room for guesses as is useful and costs next to nothing.
func (s *search) withGuesses(plain *Plan) *Plan {
	demands, rows := &s.demands, s.demands.Rows
	forecast := plain.forecast(demands, s.speeds)
	running := int(math.Ceil(min(plain.rowsHeld(rows), float64(rows.Count))))
	room := Guesses{
		FreeTokens: int(min(s.speeds.Device.PerPass/s.speeds.Device.PerToken, maxWave)),
		TableBytes: int(min(float64(rows.Count)*rows.Output*tokenTableBytes, float64(s.spare.host/128), largestTable)),
	}
	adjustments := min(demands.Shape.Adjustments, int(rows.Prompt+rows.Output))

	best := plain
	tooMany := func(guesses int) bool {
		tokens := min(max(plain.Shape.Tokens, forecast.Wave+guesses), maxWave)
		p := s.draft(tokens, max(plain.Shape.Sequences, running+guesses), plain.kvPlacement())
		p.RowBytes = plain.RowBytes
		room.Tokens = guesses
		room.Adjustments = demands.Shape.Adjustments + guesses*adjustments
		p.Guesses = room
		if !p.fill(demands, plain.keeping) || plain.keepsEverything() && !p.keepsEverything() {
			return true
		}
		if p.forecast(demands, s.speeds).Seconds > forecast.Seconds*maxGuessLoss {
			return true
		}
		best = p
		return false
	}
	// Even where compute is the limit, the last few rows of a job have time to spare.
	useful := min(max(room.FreeTokens, forecast.BreakEven-forecast.Wave), rowGuesses*running)
	if useful > 0 && tooMany(useful) {
		// The last number that the search finds to fit is the largest.
		sort.Search(useful-1, func(fewer int) bool { return tooMany(fewer + 1) })
	}
	return best
}
