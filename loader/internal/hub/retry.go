package hub

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// longestWait is twice the window of the hub's rate limits.
const longestWait = 10 * time.Minute

// spentLimit finds the seconds until a limit with no requests left is reset, as in `"api";r=0;t=55`.
var spentLimit = regexp.MustCompile(`;\s*r\s*=\s*0\s*;\s*t\s*=\s*(\d+)`)

// retryAfter reads the hub's RateLimit header or, failing that, Retry-After in either of its forms.
func retryAfter(res *http.Response) time.Duration {
	header := res.Header.Get("Retry-After")
	seconds, _ := strconv.ParseInt(header, 10, 64)
	if at, err := http.ParseTime(header); err == nil {
		seconds = at.Unix() - time.Now().Unix()
	}
	limit := spentLimit.FindStringSubmatch(strings.Join(res.Header.Values("RateLimit"), ","))
	if limit != nil && res.StatusCode == http.StatusTooManyRequests {
		seconds, _ = strconv.ParseInt(limit[1], 10, 32)
		seconds++ // The hub may have rounded it down.
	}
	return time.Duration(max(0, min(seconds, int64(longestWait/time.Second)))) * time.Second
}

// retry repeats try while it fails in a way that may pass. A try that reports
// progress resets the count, so that a long download outlasts many dropped connections.
func (w *connection) retry(ctx context.Context, try func() (progress bool, err error)) error {
	const tries = 5
	for failures := 0; ; failures++ {
		progress, err := try()
		if err == nil {
			return nil
		}
		if progress {
			failures = 0
		}
		wait := w.backoff << failures
		_, passing := errors.AsType[*networkError](err)
		if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
			passing = false
		}
		if refusal, ok := errors.AsType[*statusError](err); ok {
			passing = refusal.status == http.StatusTooManyRequests || refusal.status >= 500
			wait = max(wait, refusal.retryAfter)
		}
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case !passing:
			return err
		case failures+1 == tries:
			return fmt.Errorf("%w (tried %d times)", err, tries)
		}
		if w.Waiting != nil {
			w.Waiting(wait, w.conceal(err))
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(wait):
		}
	}
}
