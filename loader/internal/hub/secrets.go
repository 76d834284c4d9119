package hub

import (
	"encoding/base64"
	"errors"
	"net/http"
	"net/url"
	"strings"
)

func (w *connection) isHub(u *url.URL) bool {
	return u.Scheme == w.endpoint.Scheme && strings.EqualFold(u.Host, w.endpoint.Host)
}

// RoundTrip adds the credentials hop by hop. Set on the first request, net/http
// would carry them through redirects to subdomains and other ports.
func (w *connection) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.Header.Del("Referer") // It has the last hop's address, with its signature.
	if w.token != "" && w.isHub(req.URL) {
		req.Header.Set("Authorization", "Bearer "+w.token)
	}
	res, err := w.transport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	// Left to find this out, net/http would quote the address in its error.
	if _, err := url.Parse(res.Header.Get("Location")); err != nil {
		return nil, errors.Join(errors.New("it redirected to a malformed address"), res.Body.Close())
	}
	return res, nil
}

// redact takes the credentials out of text, in which a server may have echoed them.
func (c *Client) redact(text string) string {
	secrets := []string{c.token}
	if user := c.endpoint.User; user != nil {
		// The name counts too: some mirrors take a key in its place.
		password, _ := user.Password()
		basic := base64.StdEncoding.EncodeToString([]byte(user.Username() + ":" + password))
		secrets = append(secrets, basic, password, user.Username())
	}
	for _, secret := range secrets {
		if secret != "" {
			text = strings.ReplaceAll(text, secret, "[secret]")
		}
	}
	return text
}

// conceal redacts an error's message. net/http quotes an answer that it cannot parse.
func (c *Client) conceal(err error) error {
	if err == nil || c.redact(err.Error()) == err.Error() {
		return err
	}
	return &redactedError{c.redact(err.Error()), err}
}

// redactedError has no Unwrap, which would lead a caller to the secret.
type redactedError struct {
	text  string
	cause error
}

func (e *redactedError) Error() string        { return e.text }
func (e *redactedError) Is(target error) bool { return errors.Is(e.cause, target) }
