package datatype

import "testing"

func TestInt96(t *testing.T) {
	const dayMicros = daySeconds * 1e6
	for want, micros := range map[string]int64{
		"1969-12-31T23:59:59.999999": -1,
		"290000-12-30T23:00:00":      9089380393200000000,
		"-5000-01-01T00:00:00":       -219951936000000000,
	} {
		// This is how Spark splits a time, overflow and all.
		julian := micros + julianEpoch*dayMicros
		value := le.AppendUint32(le.AppendUint64(nil, uint64(julian%dayMicros*1000)), uint32(julian/dayMicros))
		if got := string(appendTimestamp(nil, new(Node).int96Time(value), false)); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
