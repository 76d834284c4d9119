package table

import (
	"bytes"
	"path/filepath"
	"slices"
	"strings"
)

// A form is a file format.
type form uint8

const (
	unknownForm form = iota
	parquetForm
	jsonlForm
	csvForm
)

const knownExtensions = ".parquet, .jsonl, .csv or .tsv"

// formats holds the values of Options.Format, and the extensions.
var formats = map[string]form{
	"":        unknownForm,
	"parquet": parquetForm, "pq": parquetForm,
	"jsonl": jsonlForm, "ndjson": jsonlForm, "json": jsonlForm,
	"csv": csvForm, "tsv": csvForm,
}

// compressedSuffixes includes some that cannot be read, so that such a file in
// a folder is refused and not passed over.
var compressedSuffixes = []string{".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz", ".zip", ".lz4", ".snappy", ".deflate", ".br"}

// splitName cuts data.csv.gz into .csv and .gz.
func splitName(path string) (extension, suffix string) {
	path = strings.ToLower(path)
	if extension = filepath.Ext(path); slices.Contains(compressedSuffixes, extension) {
		return filepath.Ext(strings.TrimSuffix(path, extension)), extension
	}
	return extension, ""
}

func formOf(path string) form {
	extension, _ := splitName(path)
	return formats[strings.TrimPrefix(extension, ".")]
}

// formOfStart tells the format of a pipe from its first bytes.
func formOfStart(data []byte) form {
	switch {
	case bytes.HasPrefix(data, parquetMagic):
		return parquetForm
	case bytes.HasPrefix(bytes.TrimSpace(data), []byte("{")) || isJSONDocument(data):
		return jsonlForm
	}
	return csvForm
}
