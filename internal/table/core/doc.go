// Package core has the types that all formats share: the options, rows, columns and schema.
//
// Package table gives [Row], [Column] and [Schema] to users, so their methods only read, and are
// safe for concurrent use. What changes them belongs to [Builder] and [Origin], or is a function.
package core
