// Package compat keeps what each release stored, with the answers that it gave,
// and tests that this build opens all of it and answers the same.
//
// The fixture testdata/next is what the coming release stores. A test fails when
// this build's formats differ from it. Write it anew, with the real programs, by
//
//	go test ./internal/dev/compat -update
//
// A new table or kind of file needs a step in maker first. At a release, copy
// next to a directory named for the version, which never changes afterwards.
package compat
