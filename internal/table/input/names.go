package input

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/table/core"
)

const knownExtensions = ".parquet, .jsonl, .csv or .tsv"

// formats holds the values of Options.Format, and the extensions.
var formats = map[string]core.FileFormat{
	"":        core.UnknownFormat,
	"parquet": core.Parquet, "pq": core.Parquet,
	"jsonl": core.JSONL, "ndjson": core.JSONL, "json": core.JSONL,
	"csv": core.CSV, "tsv": core.CSV,
}

// compressedSuffixes includes some that cannot be read, so that such a file in
// a folder is refused and not passed over.
var compressedSuffixes = []string{
	".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz", ".zip", ".lz4", ".snappy", ".deflate", ".br",
}

// SplitName cuts data.csv.gz into .csv and .gz.
func SplitName(path string) (extension, suffix string) {
	path = strings.ToLower(path)
	extension = filepath.Ext(path)
	if slices.Contains(compressedSuffixes, extension) {
		return filepath.Ext(strings.TrimSuffix(path, extension)), extension
	}
	return extension, ""
}

func formatOf(path string) core.FileFormat {
	extension, _ := SplitName(path)
	return formats[strings.TrimPrefix(extension, ".")]
}
