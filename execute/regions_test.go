package execute

import (
	"fmt"
	"reflect"
	"testing"

	"github.com/sluice/sluice/capture"
)

func TestRegionsAreLongestRuns(t *testing.T) {
	const host, output = capture.HostControlFlowOrSequence, capture.UnresolvedOutputShape
	var got []capture.Region
	for i, reason := range []capture.Reason{"", "", "", host, output, ""} {
		got = extendRegions(got, fmt.Sprint(i), reason, i == 2)
	}
	want := []capture.Region{
		{Path: "capture-region", Operation: "0", Last: "1", Operations: 2},
		{Path: "capture-region", Operation: "2", Operations: 1},
		{Path: "host-seam", Reason: host, Operation: "3", Operations: 1},
		{Path: "eager-device-seam", Reason: output, Operation: "4", Operations: 1},
		{Path: "capture-region", Operation: "5", Operations: 1},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}
