package capture

// A Path is how operations reach the device. Its value is its label.
type Path string

// The paths.
const (
	CaptureRegion   Path = "capture-region"    // replayed
	HostSeam        Path = "host-seam"         // the host waits for the device, and decides
	EagerDeviceSeam Path = "eager-device-seam" // launched one by one, without a wait
)

// A Reason is why an operation is a seam. The empty one is for those that are not.
type Reason string

// The reasons.
const (
	HostControlFlowOrSequence Reason = "HostControlFlowOrSequence" // it is the host's work, such as routing to experts
	UnresolvedOutputShape     Reason = "UnresolvedOutputShape"     // the rows that it writes depend on data
	UnresolvedInputShape      Reason = "UnresolvedInputShape"      // so do those that it reads
	KernelNotWarmed           Reason = "KernelNotWarmed"           // no earlier pass has run it in this shape
	KernelCaptureUnsupported  Reason = "KernelCaptureUnsupported"  // its kernel opts out
	CaptureRecordingFailed    Reason = "CaptureRecordingFailed"    // it aborted a recording, and is in quarantine
)

// Path is the one that an operation takes for the reason.
func (r Reason) Path() Path {
	switch r {
	case "":
		return CaptureRegion
	case HostControlFlowOrSequence:
		return HostSeam
	}
	return EagerDeviceSeam
}

// A Region is a segment or a seam of a pass, for people.
type Region struct {
	Path       Path   `json:"path"`
	Reason     Reason `json:"reason,omitempty"`
	Operation  string `json:"operation"`      // the first
	Last       string `json:"last,omitempty"` // if there are several
	Operations int    `json:"operations"`
}

// Counts is what capture has done.
type Counts struct {
	Captures int64 `json:"captures"` // segments recorded
	Replays  int64 `json:"replays"`
	Seams    int64 `json:"seams"` // times that an operation ran as one
	// ByReason divides Seams.
	ByReason map[Reason]int64 `json:"seams_by_reason,omitempty"`

	Failures      int64 `json:"failed_recordings"`
	Invalidations int64 `json:"invalidations"` // stretches whose operations changed after they were recorded
	Evictions     int64 `json:"evictions"`     // stretches that made room for others
	Overflows     int64 `json:"overflows"`     // times that a stretch ran eagerly for want of room
}
