// Package e2e has no code. Its tests use the whole product through the root package, as a program does.
package e2e
