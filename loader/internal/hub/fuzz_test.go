package hub

import (
	"bufio"
	"io/fs"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// script is a network with no sockets, so a redirect may lead anywhere. It
// gives its answers in turn.
type script struct {
	t       *testing.T
	answers []string
}

func (*script) CloseIdleConnections() {}

func (s *script) RoundTrip(req *http.Request) (*http.Response, error) {
	home := req.URL.Scheme == "https" && strings.EqualFold(req.URL.Host, "hub.invalid")
	if sent := req.Header.Get("Authorization") == "Bearer "+secret; sent != home {
		s.t.Errorf("%s got the token: %v", req.URL, sent)
	}
	answer := ""
	if len(s.answers) > 0 {
		answer = s.answers[0]
		s.answers = s.answers[1:]
	}
	return http.ReadResponse(bufio.NewReader(strings.NewReader("HTTP/1.1 "+answer)), req)
}

// FuzzFetch demands that no name and no answers send the token astray, put it
// in an error, or write outside the model's own folders.
func FuzzFetch(f *testing.F) {
	const ok = "200 OK\n\n"
	list := func(file string) string {
		return ok + `{"sha":"` + commit1 + `","siblings":[{"rfilename":"` + file + `"}]}|`
	}
	f.Add("a/b@refs/pr/1", list("model.safetensors.index.json")+ok+"|"+ok+`{"weight_map":{"w":"c/d"}}|`+ok+"|"+ok+"x")
	f.Add("a", "429 Wait\nRetry-After: 3\n\n|"+list("model.safetensors")+
		"302 Found\nLocation: //cdn.invalid/x?y\nX-Linked-Size: 2\nX-Linked-Etag: "+
		blobName(".safetensors", "xy")+"\n\n|"+
		"302 Found\nLocation: http://hub.invalid/\n\n|"+ok+"x|206 Part\nContent-Range: bytes 1-1/2\n\ny")
	f.Add("a/b@v1", "401 No\nX-Error-Code: GatedRepo\n\n"+secret)
	f.Add("a/b:c/d.gguf", list("c/d.gguf")+ok+"|"+ok+"x")
	f.Fuzz(func(t *testing.T, name, answers string) {
		r, valid := ParseName(name)
		if !valid {
			return
		}
		root := t.TempDir()
		c := &Client{
			endpoint: &url.URL{Scheme: "https", Host: "hub.invalid"}, cache: filepath.Join(root, "up", "cache"),
			token: secret, lookupTimeout: time.Second, stallTimeout: time.Second,
		}
		synctest.Test(t, func(t *testing.T) { // in which waits take no time
			web := &connection{c, &script{t, strings.Split(answers, "|")}}
			if _, err := web.fetch(t.Context(), r, true); err != nil && strings.Contains(err.Error(), secret) {
				t.Errorf("the token is in %q", err)
			}
		})
		s := snapshot{cache: c.cache, repo: r.Name}
		check(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if path == s.join() || path == filepath.Join(c.cache, ".locks", s.folder()) {
				return fs.SkipDir
			}
			if err == nil && !entry.IsDir() {
				t.Errorf("it wrote %s", path)
			}
			return err
		}))
	})
}
