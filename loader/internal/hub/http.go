package hub

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// connection is the network side of one Fetch.
type connection struct {
	*Client
	transport interface {
		http.RoundTripper
		CloseIdleConnections()
	}
}

func (c *Client) connect() *connection {
	return &connection{c, &http.Transport{Proxy: http.ProxyFromEnvironment}}
}

func (w *connection) close() { w.transport.CloseIdleConnections() }

// follow stops a HEAD where it would leave the hub: the hub's own answer has
// the file's hash, and a CDN's ETag is something else.
func (w *connection) follow(req *http.Request, via []*http.Request) error {
	if req.Method == http.MethodHead && !w.isHub(req.URL) && req.Response.Header.Get("X-Linked-Etag") != "" {
		return http.ErrUseLastResponse
	}
	if len(via) >= 10 {
		return errors.New("too many redirects")
	}
	return nil
}

// send makes one request, for the bytes from an offset on. It and the reads of
// its body fail once the server has been silent for longer than patience.
func (w *connection) send(
	ctx context.Context,
	method,
	path string,
	from int64,
	patience time.Duration,
) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	watch := &watchedBody{ctx: ctx, cancel: cancel, host: w.endpoint.Host, patience: patience}
	watch.timer = time.AfterFunc(patience, func() { cancel(fmt.Errorf("no answer for %v", patience)) })
	req, err := http.NewRequestWithContext(ctx, method, w.endpoint.String()+path, nil)
	if err != nil {
		return nil, errors.Join(watch.explain(err), watch.Close())
	}
	req.Header.Set("User-Agent", "sluice")
	req.Header.Set("Accept-Encoding", "identity") // so that sizes and ranges are the file's own
	if from > 0 {
		req.Header.Set("Range", fmt.Sprintf("bytes=%d-", from))
	}
	res, err := (&http.Client{Transport: w, CheckRedirect: w.follow}).Do(req)
	if err != nil {
		return nil, errors.Join(watch.explain(err), watch.Close())
	}
	watch.body = res.Body
	res.Body = watch
	if res.StatusCode >= 400 {
		return nil, errors.Join(w.refusal(res), watch.Close())
	}
	return res, nil
}

// watchedBody restarts the request's timer whenever it is read.
type watchedBody struct {
	body     io.ReadCloser
	ctx      context.Context
	cancel   context.CancelCauseFunc
	timer    *time.Timer
	host     string
	patience time.Duration
}

func (b *watchedBody) Read(p []byte) (int, error) {
	b.timer.Reset(b.patience)
	n, err := b.body.Read(p)
	b.timer.Stop() // time spent writing to a slow disk is not the server's
	if err != nil && !errors.Is(err, io.EOF) {
		err = b.explain(err)
	}
	return n, err
}

func (b *watchedBody) Close() error {
	b.timer.Stop()
	defer b.cancel(nil)
	if b.body == nil {
		return nil
	}
	return b.body.Close()
}

func (b *watchedBody) explain(err error) error {
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err // a CDN's address holds a signature
	}
	return &networkError{b.host, cmp.Or(context.Cause(b.ctx), err)}
}

// ErrUnreachable marks the errors that say nothing of the model or of this program: the hub gave
// no answer, was too busy or was down, or was not to be asked.
var ErrUnreachable = errors.New("the hub cannot be reached")

var errOffline error = offlineError{}

type offlineError struct{}

func (offlineError) Error() string        { return "HF_HUB_OFFLINE is set" }
func (offlineError) Is(target error) bool { return target == ErrUnreachable }

// networkError is a request that got no whole answer.
type networkError struct {
	host  string
	cause error
}

func (e *networkError) Error() string {
	return fmt.Sprintf("connection to %s failed: %v", e.host, e.cause)
}
func (e *networkError) Unwrap() error        { return e.cause }
func (e *networkError) Is(target error) bool { return target == ErrUnreachable }

// statusError is a request that the server refused.
type statusError struct {
	status     int
	gated      bool
	retryAfter time.Duration
	text       string
}

func (e *statusError) Error() string { return e.text }

func (e *statusError) Is(target error) bool {
	return target == ErrUnreachable && (e.status == http.StatusTooManyRequests || e.status >= 500)
}

func (e *statusError) unknownModel() bool {
	hidden := []int{http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound}
	return !e.gated && slices.Contains(hidden, e.status)
}

func (w *connection) refusal(res *http.Response) *statusError {
	e := &statusError{status: res.StatusCode, gated: res.Header.Get("X-Error-Code") == "GatedRepo"}
	e.retryAfter = retryAfter(res)
	e.text = fmt.Sprintf("%s answered %d %s", res.Request.URL.Host, e.status, http.StatusText(e.status))
	body, _ := io.ReadAll(io.LimitReader(res.Body, 4096))
	// Before it is cut short, which could leave half a secret.
	reason := w.redact(cmp.Or(res.Header.Get("X-Error-Message"), strings.TrimSpace(string(body))))
	// Not a web page, nor the answer to a signed address, which it may repeat.
	if at := res.Request.URL; reason != "" && reason[0] != '<' && w.isHub(at) && at.RawQuery == "" {
		e.text += fmt.Sprintf(" (%.200q)", reason)
	}
	if e.gated {
		e.text += "; the model is gated: accept its terms on its hub page and set HF_TOKEN"
	}
	return e
}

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
