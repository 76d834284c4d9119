package hub

import (
	"cmp"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/layout"
	"github.com/sluice/sluice/loader/internal/direct"
)

var (
	contentHash = regexp.MustCompile(`^([0-9a-f]{40}|[0-9a-f]{64})$`)
	errDamaged  = errors.New("the download is damaged")
)

// remote is what the hub says of a file.
type remote struct {
	file, path string
	hash       string // It is "" if the hub does not say.
	size       int64  // It is -1 if the hub does not say.
}

func (w *connection) describe(ctx context.Context, s snapshot, file string) (remote, error) {
	address := url.URL{Path: "/" + s.repo + "/resolve/" + s.commit + "/" + file}
	r := remote{file: file, path: address.EscapedPath(), size: -1}
	err := w.retry(ctx, func() (bool, error) {
		res, err := w.send(ctx, http.MethodHead, r.path, "", w.lookupTimeout)
		if err != nil {
			return false, err
		}
		etag := cmp.Or(res.Header.Get("X-Linked-Etag"), res.Header.Get("ETag"))
		r.hash = contentHash.FindString(strings.Trim(strings.TrimPrefix(etag, "W/"), `"`))
		if size, err := strconv.ParseInt(res.Header.Get("X-Linked-Size"), 10, 64); err == nil {
			r.size = size
		} else if res.StatusCode == http.StatusOK {
			r.size = res.ContentLength
		}
		return false, res.Body.Close()
	})
	return r, err
}

// download brings one file into the snapshot.
func (w *connection) download(ctx context.Context, s snapshot, file string) error {
	r, err := w.describe(ctx, s, file)
	if err != nil {
		return err
	}
	// Without a hash, the file's address names it until its contents can.
	blob := cmp.Or(r.hash, fmt.Sprintf("%x", sha256.Sum256([]byte(r.path))))
	lock, err := s.lock(ctx, blob)
	if err != nil {
		return err
	}
	defer lock.Close() //nolint:errcheck // nothing was written to it
	whole := func() bool { return s.has(file) || exists(s.join("blobs", blob)) }
	if whole() {
		return s.link(file, blob)
	}
	p := newPartial(s.join("blobs", blob))
	p.inherit(ctx)
	name, err := w.complete(ctx, r, p)
	if errors.Is(err, errDamaged) && !whole() { // The fault may lie in what an earlier run left.
		name, err = w.complete(ctx, r, p)
	}
	if err == nil {
		err = p.publish(s.join("blobs", name))
	}
	if err == nil {
		err = s.link(file, name)
	}
	if err != nil && whole() { // Another machine finished first.
		err = s.link(file, blob)
	}
	if err != nil {
		p.park()
		return err
	}
	p.sweep()
	return nil
}

// complete downloads the rest of a file and returns its name as a blob. It deletes a damaged one.
func (w *connection) complete(ctx context.Context, r remote, p partial) (name string, err error) {
	err = w.transfer(ctx, r, p.path)
	if err == nil {
		name, err = verify(ctx, r, p.path)
	}
	if errors.Is(err, errDamaged) {
		_ = os.Remove(p.path)
	}
	return name, err
}

// transfer completes the file at path.
func (w *connection) transfer(ctx context.Context, r remote, path string) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	out := &progressWriter{Writer: direct.Writer{File: f}, remote: r, report: w.Progress}
	out.done, err = f.Seek(0, io.SeekEnd)
	if err != nil {
		return errors.Join(err, f.Close())
	}
	furthest := out.done
	err = w.retry(ctx, func() (bool, error) {
		err := w.resume(ctx, out)
		progress := out.done > furthest
		furthest = max(furthest, out.done)
		return progress, err
	})
	return errors.Join(err, out.Sync(), f.Close())
}

// resume asks once for the rest of a file.
func (w *connection) resume(ctx context.Context, out *progressWriter) error {
	if out.size >= 0 && out.done >= out.size {
		return nil
	}
	rest := ""
	if out.done > 0 {
		rest = fmt.Sprintf("%d-", out.done)
	}
	res, err := w.send(ctx, http.MethodGet, out.path, rest, w.stallTimeout)
	refusal, refused := errors.AsType[*statusError](err)
	if refused && refusal.status == http.StatusRequestedRangeNotSatisfiable {
		return fmt.Errorf("%w: %w", errDamaged, err)
	}
	if err != nil {
		return err
	}
	defer res.Body.Close() //nolint:errcheck // only read
	switch {
	case res.StatusCode == http.StatusOK: // This is the whole file, whatever was asked.
		out.done, err = out.File.Seek(0, io.SeekStart)
		if err == nil {
			err = out.File.Truncate(0)
		}
		if err != nil {
			return err
		}
	case !strings.HasPrefix(res.Header.Get("Content-Range"), fmt.Sprintf("bytes %d-", out.done)):
		return fmt.Errorf("%w: the server answered %d with another range than was asked for",
			errDamaged, res.StatusCode)
	}
	if out.size < 0 && res.ContentLength >= 0 {
		out.size = out.done + res.ContentLength
	}
	_, err = io.Copy(out, res.Body)
	if err == nil && out.done < out.size {
		return &networkError{w.endpoint.Host, io.ErrUnexpectedEOF}
	}
	return err
}

// progressWriter counts what has been written of a remote file.
type progressWriter struct {
	direct.Writer
	remote
	done   int64
	report func(file string, done, total int64)
}

func (p *progressWriter) Write(b []byte) (int, error) {
	if p.size >= 0 && p.done+int64(len(b)) > p.size {
		return 0, fmt.Errorf("%w: the server sent more than the %d bytes that it announced", errDamaged, p.size)
	}
	if p.file == layout.Index || slices.Contains(layout.Companions(false), p.file) {
		if err := layout.CheckSize(p.file, max(p.size, p.done+int64(len(b)))); err != nil {
			return 0, err
		}
	}
	n, err := p.Writer.Write(b)
	p.done += int64(n)
	if p.report != nil {
		p.report(p.file, p.done, p.size)
	}
	return n, err
}

// verify checks a download as it lies on disk, and returns its name as a blob:
// the SHA-256 of a file in Git LFS, as weights are, or else its Git object id.
func verify(ctx context.Context, r remote, path string) (string, error) {
	f, err := direct.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close() //nolint:errcheck // only read
	if r.size >= 0 && f.Size() != r.size {
		return "", fmt.Errorf("%w: it has %d bytes, and should have %d", errDamaged, f.Size(), r.size)
	}
	digest := sha256.New()
	isWeights := strings.HasSuffix(r.file, ".safetensors") || strings.HasSuffix(r.file, ".gguf")
	if len(r.hash) == 2*sha1.Size || r.hash == "" && !isWeights {
		digest = sha1.New()
		_, _ = fmt.Fprintf(digest, "blob %d\x00", f.Size())
	}
	if err := copyAll(ctx, digest, f); err != nil {
		return "", err
	}
	sum := hex.EncodeToString(digest.Sum(nil))
	if r.hash != "" && sum != r.hash {
		return "", fmt.Errorf("%w: its hash is %s, and should be %s", errDamaged, sum, r.hash)
	}
	return sum, nil
}
