package cpu

import "testing"

func TestTasksCoverEveryStripOnce(t *testing.T) {
	for strips := 1; strips < 100; strips++ {
		for _, wide := range []int{1, 2, 3, 16} {
			for _, threads := range []int{1, 2, 3, 7, 64} {
				for _, taper := range []bool{false, true} {
					cuts := divide(strips, wide, threads, taper)
					ok := cuts[0] == 0 && cuts[len(cuts)-1] == strips && len(cuts) > min(strips, threads)
					for i, end := range cuts[1:] {
						ok = ok && end > cuts[i] && end-cuts[i] <= wide
					}
					if !ok {
						t.Fatalf("divide(%d, %d, %d, %v) = %v", strips, wide, threads, taper, cuts)
					}
				}
			}
		}
	}
}
