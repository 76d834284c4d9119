package datatype

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"
	"time"

	"github.com/parquet-go/parquet-go/format"
	"github.com/x448/float16"

	"github.com/sluice/sluice/internal/table/rawjson"
)

const (
	julianEpoch = 2440588 // This is the Julian day of 1970-01-01. INT96 counts in Julian days.
	daySeconds  = 24 * 60 * 60
	// maxScale keeps a damaged schema from asking for gigabytes of zeros.
	maxScale = 1000
)

var le = binary.LittleEndian

// appendText appends a Parquet value in its usual notation.
func (n *Node) appendText(dst, v []byte) []byte {
	if len(v) < int(n.ValueSize()) { // This happens only in a damaged file.
		return dst
	}
	switch n.Type.V {
	case format.Boolean:
		return strconv.AppendBool(dst, v[0] != 0)
	case format.Int32:
		if n.Kind == Unsigned {
			return n.appendInteger(dst, int64(le.Uint32(v)))
		}
		return n.appendInteger(dst, int64(int32(le.Uint32(v))))
	case format.Int64:
		return n.appendInteger(dst, int64(le.Uint64(v)))
	case format.Int96:
		return appendTimestamp(dst, n.int96Time(v), false)
	case format.Float:
		return appendFloat(dst, float64(math.Float32frombits(le.Uint32(v))), 32)
	case format.Double:
		return appendFloat(dst, math.Float64frombits(le.Uint64(v)), 64)
	}
	switch {
	case n.Kind == Decimal:
		x := new(big.Int).SetBytes(v)
		if len(v) > 0 && v[0] >= 0x80 {
			x.Sub(x, new(big.Int).Lsh(big.NewInt(1), uint(8*len(v))))
		}
		return appendDecimal(dst, x.String(), n.DecimalScale)
	case n.Kind == Float16 && len(v) == 2:
		return appendFloat(dst, float64(float16.Frombits(le.Uint16(v)).Float32()), 32)
	case n.Kind == UUID && len(v) == 16:
		return fmt.Appendf(dst, "%x-%x-%x-%x-%x", v[:4], v[4:6], v[6:8], v[8:10], v[10:])
	case n.Kind == Interval && len(v) == 12:
		dst = fmt.Appendf(dst, "P%dM%dDT", le.Uint32(v), le.Uint32(v[4:]))
		return append(appendDecimal(dst, strconv.FormatUint(uint64(le.Uint32(v[8:])), 10), 3), 'S')
	}
	return append(dst, v...)
}

// int96Time reads the nanoseconds of a day, and then the Julian day.
func (n *Node) int96Time(v []byte) time.Time {
	nanos := int64(le.Uint64(v))
	julian := int64(int32(le.Uint32(v[8:])))
	seconds := (julian - julianEpoch) * daySeconds
	if julian >= 0 || n.legacy {
		return time.Unix(seconds, nanos)
	}
	// Spark counts microseconds from Julian day 0 in 64 bits, which overflow near the year
	// 287,500. The same arithmetic undoes that, and leaves a time that is truly early as it is.
	return time.UnixMicro(seconds*1e6 + nanos/1e3).Add(time.Duration(nanos % 1e3))
}

func (n *Node) appendInteger(dst []byte, x int64) []byte {
	switch n.Kind {
	case Unsigned:
		return strconv.AppendUint(dst, uint64(x), 10)
	case Decimal:
		return appendDecimal(dst, strconv.FormatInt(x, 10), n.DecimalScale)
	case Date:
		return time.Unix(x*daySeconds, 0).UTC().AppendFormat(dst, time.DateOnly)
	case Time:
		if x*int64(n.Unit) == int64(24*time.Hour) && !n.legacy { // DuckDB and PostgreSQL have this time.
			return append(dst, "24:00:00"...)
		}
		return time.Unix(0, x*int64(n.Unit)).UTC().AppendFormat(dst, "15:04:05.999999999")
	case Timestamp:
		perSecond := int64(time.Second / n.Unit)
		return appendTimestamp(dst, time.Unix(x/perSecond, x%perSecond*int64(n.Unit)), n.UTC)
	}
	return strconv.AppendInt(dst, x, 10)
}

func appendTimestamp(dst []byte, t time.Time, utc bool) []byte {
	dst = t.UTC().AppendFormat(dst, "2006-01-02T15:04:05.999999999")
	if utc {
		dst = append(dst, 'Z')
	}
	return dst
}

func appendDecimal(dst []byte, digits string, scale int) []byte {
	if scale <= 0 || scale > maxScale {
		return append(dst, digits...)
	}
	if digits[0] == '-' {
		dst = append(dst, '-')
		digits = digits[1:]
	}
	digits = strings.Repeat("0", max(0, scale+1-len(digits))) + digits
	point := len(digits) - scale
	return append(append(append(dst, digits[:point]...), '.'), digits[point:]...)
}

// appendFloat appends the shortest text that reads back as x, and as a float
// rather than an integer.
func appendFloat(dst []byte, x float64, bits int) []byte {
	switch abs := math.Abs(x); {
	case math.IsNaN(x):
		return append(dst, "NaN"...)
	case math.IsInf(x, 1):
		return append(dst, "Infinity"...)
	case math.IsInf(x, -1):
		return append(dst, "-Infinity"...)
	case abs != 0 && (abs < 1e-6 || abs >= 1e16):
		return strconv.AppendFloat(dst, x, 'e', -1, bits)
	}
	start := len(dst)
	dst = strconv.AppendFloat(dst, x, 'f', -1, bits)
	if bytes.IndexByte(dst[start:], '.') < 0 {
		dst = append(dst, ".0"...)
	}
	return dst
}

// AppendJSONFloat appends a float of 32 or 64 bits. JSON has no number for NaN
// and the infinities, so they become strings.
func AppendJSONFloat(dst []byte, x float64, bits int) []byte {
	if math.IsNaN(x) || math.IsInf(x, 0) {
		return append(appendFloat(append(dst, '"'), x, bits), '"')
	}
	return appendFloat(dst, x, bits)
}

func (n *Node) appendScalarJSON(dst, v []byte) []byte {
	isBytes := n.Type.V == format.ByteArray || n.Type.V == format.FixedLenByteArray
	switch {
	case n.Kind == JSON && json.Valid(v):
		return rawjson.AppendCompact(dst, bytes.ToValidUTF8(v, rawjson.Replacement))
	case n.Kind == String || n.Kind == JSON:
		return rawjson.AppendString(dst, v)
	case n.Kind == Plain && isBytes:
		return append(base64.StdEncoding.AppendEncode(append(dst, '"'), v), '"')
	}
	// Numbers and booleans are JSON as they stand; dates, NaN and the like are not.
	var buf [40]byte
	text := n.appendText(buf[:0], v)
	if json.Valid(text) {
		return append(dst, text...)
	}
	return rawjson.AppendString(dst, text)
}
