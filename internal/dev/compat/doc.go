// Package compat keeps data that each version stored, with the answers that it
// gave, and tests that this version opens all of it and answers the same.
//
// A released version's directory in testdata never changes. To add the next:
//
//	go test ./internal/dev/compat -make v0.2
package compat
