package capture

// A Path is how operations reach the device. Its value is its label.
type Path string

// The paths.
const (
	CaptureRegion   Path = "capture-region"    // The operations are replayed.
	HostSeam        Path = "host-seam"         // The host waits for the device, and decides.
	EagerDeviceSeam Path = "eager-device-seam" // The operations are launched one by one, without a wait.
)

// A Reason is why an operation is a seam. The empty one is for those that are not.
type Reason string

// The reasons.
const (
	// It is the host's work, such as finding which experts to read.
	HostControlFlowOrSequence Reason = "HostControlFlowOrSequence"
	UnresolvedOutputShape     Reason = "UnresolvedOutputShape"    // The rows that it writes depend on data.
	UnresolvedInputShape      Reason = "UnresolvedInputShape"     // The rows that it reads depend on data.
	KernelNotWarmed           Reason = "KernelNotWarmed"          // No earlier pass has run it in this shape.
	KernelCaptureUnsupported  Reason = "KernelCaptureUnsupported" // Its kernel opts out.
	// It aborted a recording, and is in quarantine.
	CaptureRecordingFailed Reason = "CaptureRecordingFailed"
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
	Operation  string `json:"operation"`      // This names the first operation.
	Last       string `json:"last,omitempty"` // This names the last, if there are several.
	Operations int    `json:"operations"`
}

// Counts is what capture has done.
type Counts struct {
	Captures int64 `json:"captures"` // This many segments were recorded.
	Replays  int64 `json:"replays"`
	Seams    int64 `json:"seams"` // An operation ran as a seam this many times.
	// ByReason divides Seams.
	ByReason map[Reason]int64 `json:"seams_by_reason,omitempty"`

	Failures      int64 `json:"failed_recordings"`
	Invalidations int64 `json:"invalidations"` // This many groups changed after they were recorded.
	Evictions     int64 `json:"evictions"`     // This many groups made room for others.
	Overflows     int64 `json:"overflows"`     // A group ran eagerly this many times for want of room.
}
