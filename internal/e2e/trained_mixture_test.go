package e2e

import (
	"testing"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/hubtest"
	"github.com/sluice/sluice/loader"
	"github.com/sluice/sluice/prefetch"
)

func TestTrainedMixtureMatchesTransformers(t *testing.T) {
	if !*full {
		t.Skip("the model is a download of 2.7 GB: pass -full")
	}
	a := readAnswers(t, "testdata/granite.json")
	name := a.Model + "@" + a.Revision
	hubtest.Fetch(t, name, loader.Options{})
	var texts []string
	longest := 0
	for _, c := range a.Cases {
		texts = append(texts, c.Text)
		longest = max(longest, len(c.OutputIDs))
	}
	job := jobOf(t, texts...)
	job.System = a.Cases[0].System
	g := sluice.Generation{MaxTokens: longest}
	const quarter = 636 << 20 // The weights take 2,546 MiB.
	for _, precision := range precisions {
		t.Run(string(precision), func(t *testing.T) {
			m := open(t, name, sluice.Options{Precision: precision})
			checkPrompts(t, m, job, a.Cases)
			want, resident := generate(t, m, job, g)
			check(t, m.Close())
			c := comparison{bf16: resident.Operands == "bf16"}
			for i, recorded := range a.Cases {
				c.add(t, precision, want[i], recorded)
			}
			c.check(t, precision)
			got, streamed := generate(t, open(t, name, sluice.Options{Precision: precision, Memory: quarter}), job, g)
			sameBits(t, got, want)
			if resident.Residency.Mode != prefetch.Resident || streamed.Residency.Mode != prefetch.Stream {
				t.Errorf("the model ran in the modes %s and %s", resident.Residency.Mode, streamed.Residency.Mode)
			}
		})
	}
}
