package core

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

func sameName(a, b string) bool {
	return strings.EqualFold(strings.TrimSpace(a), strings.TrimSpace(b))
}

// HasName reports whether any of names is name, whatever its case and surrounding space.
func HasName(names []string, name string) bool {
	return slices.ContainsFunc(names, func(n string) bool { return sameName(n, name) })
}

// FindName returns the place of name or else of the one name like it, or -1.
func FindName(names []string, name string) int {
	if at := slices.Index(names, name); at >= 0 {
		return at
	}
	at := slices.IndexFunc(names, func(n string) bool { return sameName(n, name) })
	if HasName(names[at+1:], name) {
		return -1
	}
	return at
}

func quoteNames(names []string) string {
	if len(names) == 0 {
		return "no columns"
	}
	var quoted []string
	for _, name := range names[:min(len(names), maxListedNames)] {
		quoted = append(quoted, fmt.Sprintf("%.80q", name))
	}
	if len(names) > maxListedNames {
		quoted = append(quoted, strconv.Itoa(len(names)-maxListedNames)+" more")
	}
	return strings.Join(quoted, ", ")
}
