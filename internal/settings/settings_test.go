package settings

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func TestOnlyWhatJSONWouldHideIsRefused(t *testing.T) {
	type hiding struct{ prompt string }
	type shown struct{ Prompt string }
	type marked struct {
		shown
		When  time.Time
		cache []byte `json:"-"`
	}
	for _, value := range []any{hiding{"a"}, &hiding{}, []hiding{{}}, map[string]any{"k": struct{ In hiding }{}}} {
		if _, err := Marshal(value); !strings.Contains(fmt.Sprint(err), "the field prompt") {
			t.Errorf("%#v gave %v", value, err)
		}
	}
	for _, value := range []any{nil, 3, (*hiding)(nil), marked{cache: []byte("a")}, map[string][]shown{"k": {{}}}} {
		if _, err := Marshal(value); err != nil {
			t.Errorf("%#v gave %v", value, err)
		}
	}
}
