package excerpt

import (
	"errors"
	"fmt"
	"strings"
	"testing"
)

func TestRemoveLeavesTheCauseAlone(t *testing.T) {
	cause := errors.New(`the field "a" is wrong`)
	for _, text := range []string{"", "secret", `a; it reads "b"`, "\xff\n", strings.Repeat("secret", 100)} {
		err := fmt.Errorf("in.csv line 2: %w", Add(cause, text))
		if got := Remove(err.Error()); got != `in.csv line 2: the field "a" is wrong` || !errors.Is(err, cause) {
			t.Errorf("%q became %q", err, got)
		}
	}
}

func TestALongExcerptIsCut(t *testing.T) {
	got := Add(errors.New("no"), []byte(strings.Repeat("a", 507))).Error()
	if want := `no; it reads "` + strings.Repeat("a", 500) + `" and 7 more bytes`; got != want {
		t.Errorf("got %s", got)
	}
}
