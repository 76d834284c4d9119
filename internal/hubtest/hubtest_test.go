package hubtest

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/sluice/sluice/loader"
)

// verdict records what Fetch would do to a test.
type verdict struct {
	testing.TB
	outcome string
}

func (v *verdict) Skipf(string, ...any) { v.outcome = "skip" }
func (v *verdict) Fatal(...any)         { v.outcome = "fail" }

func TestOnlyAnUnreachableHubSkipsAndNeverInCI(t *testing.T) {
	hub := httptest.NewServer(http.NotFoundHandler())
	defer hub.Close()
	broken := t.TempDir()
	if err := os.WriteFile(filepath.Join(broken, "model.safetensors"), []byte("no weights"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ model, offline, ci, want string }{
		{"../../testdata/models/gqa", "1", "true", ""},
		{"owner/model", "1", "", "skip"},
		{"owner/model", "1", "true", "fail"},
		{"owner/model", "0", "", "fail"},
		{broken, "1", "", "fail"},
	} {
		t.Setenv("HF_ENDPOINT", hub.URL)
		t.Setenv("HF_HUB_CACHE", t.TempDir())
		t.Setenv("HF_TOKEN", "none")
		t.Setenv("HF_HUB_OFFLINE", c.offline)
		t.Setenv("CI", c.ci)
		v := &verdict{TB: t}
		Fetch(v, c.model, loader.Options{})
		if v.outcome != c.want {
			t.Errorf("%+v: got %q", c, v.outcome)
		}
	}
}
