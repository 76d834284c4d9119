package kernel

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

// scatteredPages returns some pages in a random order, and their values in the order of the list.
func scatteredPages(t *testing.T, s *Set, r *rand.Rand, typ Type, width, count int) (Pages, []float32) {
	size := Panel * width
	p := Pages{Cache: guarded(t, count*size*typ.Size()), Type: typ, Width: width}
	s.Narrow(p.Cache, normal(t, r, count*size, 1), typ)
	values := make([]float32, count*size)
	for i, at := range r.Perm(count) {
		p.Offsets = append(p.Offsets, at*size*typ.Size())
		s.Widen(values[i*size:][:size], p.Cache[p.Offsets[i]:], typ, nil)
	}
	p.Next = p.Offsets
	return p, values
}

func TestScoringPagesGivesTheBitsOfAProduct(t *testing.T) {
	eachSet(t, func(t *testing.T, s *Set, r *rand.Rand) {
		for trial := range 54 {
			rows, width, count := 1+trial/2, 1+r.IntN(70), 1+r.IntN(2*BlockPages+1)
			keys, values := scatteredPages(t, s, r, Type(trial%2), width, count)
			a := Rows{normal(t, r, rows*width, 1), width}
			got := Rows{spoilt(t, rows*count*Panel), count * Panel}
			want := Rows{spoilt(t, len(got.Data)), got.Stride}
			s.Score(got, a, rows, keys, spoilt(t, PagesScratch(width)))
			s.Multiply(want, a, rows, Panels{values, width, count, Panel, width * Panel}, false)
			if !slices.Equal(got.Data, want.Data) {
				t.Fatalf("%d rows of %d by %d pages of %v differ", rows, width, count, keys.Type)
			}
		}
	})
}

func TestWeighingPagesGivesTheBitsOfAProduct(t *testing.T) {
	eachSet(t, func(t *testing.T, s *Set, r *rand.Rand) {
		for trial := range 54 {
			rows, panels, count := 1+trial/2, 1+r.IntN(5), 1+r.IntN(2*BlockPages+1)
			width, positions := panels*Panel, count*Panel
			pages, values := scatteredPages(t, s, r, Type(trial%2), width, count)
			from := r.IntN(positions)
			to := from + 1 + r.IntN(positions-from)
			// A value outside the range must not be touched.
			nan := slices.Repeat([]float32{float32(math.NaN())}, width)
			for at := range positions {
				if at < from || at >= to {
					s.Narrow(pages.Cache[pages.Offsets[at/Panel]+at%Panel*width*pages.Type.Size():], nan, pages.Type)
				}
			}
			a := Rows{normal(t, r, rows*positions, 1), positions}
			got := Rows{normal(t, r, rows*width, 1), width}
			want := Rows{slices.Clone(got.Data), width}
			s.Weigh(got, a, rows, pages, from, to, spoilt(t, PagesScratch(width)))
			s.Multiply(want, a.From(0, from), rows, Panels{values[from*width:], to - from, panels, width, Panel}, true)
			if !slices.Equal(got.Data, want.Data) {
				t.Fatalf("%d rows by positions %d to %d of %d values in %v differ", rows, from, to, width, pages.Type)
			}
		}
	})
}
