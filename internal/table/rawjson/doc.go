// Package rawjson cuts up JSON that [Check] has accepted, without decoding it. That
// keeps a value's exact text, and costs no allocation. The package has no state.
package rawjson
