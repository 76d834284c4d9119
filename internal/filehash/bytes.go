package filehash

import (
	"context"
	"encoding/hex"
	"errors"
	"io"

	"github.com/zeebo/xxh3"
)

// Bytes is the method that hashes every byte of a file, with 128-bit XXH3.
var Bytes = Method{Name: "bytes 1", Sum: sumBytes}

func sumBytes(ctx context.Context, f File) (string, error) {
	info, err := f.Stat()
	if err != nil {
		return "", err
	}
	hasher := xxh3.New()
	buffer := make([]byte, min(info.Size(), 256<<10))
	for at := int64(0); at < info.Size(); at += int64(len(buffer)) {
		if ctx.Err() != nil {
			return "", context.Cause(ctx)
		}
		n, err := f.ReadAt(buffer, at)
		if err != nil && !errors.Is(err, io.EOF) {
			return "", err
		}
		_, _ = hasher.Write(buffer[:n]) // A hash takes every write.
	}
	return Hex(hasher), nil
}

// Hex spells a hasher's 128-bit sum.
func Hex(hasher *xxh3.Hasher) string {
	sum := hasher.Sum128().Bytes()
	return hex.EncodeToString(sum[:])
}
