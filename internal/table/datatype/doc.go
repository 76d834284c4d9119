// Package datatype describes the columns of every format as Parquet types. It parses and
// compares those types, and turns their cells into text, JSON or Parquet's levels and values.
//
// A [Node] does not change once its table is open, and is then safe for concurrent use.
package datatype
