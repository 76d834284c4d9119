package input

import (
	"cmp"
	"crypto/rand"
	"os"
	"path/filepath"

	"golang.org/x/sys/windows"
)

// CreateNameless returns a file in dir that vanishes when it is closed or the
// process dies.
func CreateNameless(dir string) (*os.File, error) {
	path := filepath.Join(cmp.Or(dir, os.TempDir()), "sluice-input-"+rand.Text())
	return os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL|windows.O_FILE_FLAG_DELETE_ON_CLOSE, 0o600)
}
