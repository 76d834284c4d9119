package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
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

// send makes one request, for a span of bytes such as "5-" or, with "", for all. It and the
// reads of its body fail once the server has been silent for longer than timeout.
func (w *connection) send(
	ctx context.Context,
	method, path, span string,
	timeout time.Duration,
) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	watch := &watchedBody{ctx: ctx, cancel: cancel, host: w.endpoint.Host, timeout: timeout}
	watch.timer = time.AfterFunc(timeout, func() { cancel(fmt.Errorf("no answer for %v", timeout)) })
	req, err := http.NewRequestWithContext(ctx, method, w.endpoint.String()+path, nil)
	if err != nil {
		return nil, errors.Join(watch.explain(err), watch.Close())
	}
	req.Header.Set("User-Agent", "sluice")
	req.Header.Set("Accept-Encoding", "identity") // Sizes and ranges are then the file's own.
	if span != "" {
		req.Header.Set("Range", "bytes="+span)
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
	body    io.ReadCloser
	ctx     context.Context
	cancel  context.CancelCauseFunc
	timer   *time.Timer
	host    string
	timeout time.Duration
}

func (b *watchedBody) Read(p []byte) (int, error) {
	b.timer.Reset(b.timeout)
	n, err := b.body.Read(p)
	b.timer.Stop() // Time spent writing to a slow disk is not the server's.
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
		err = withURL.Err // A CDN's address holds a signature.
	}
	return &networkError{b.host, cmp.Or(context.Cause(b.ctx), err)}
}
