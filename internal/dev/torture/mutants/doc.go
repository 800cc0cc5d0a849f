// Package mutants shows that the tests bite: it removes each safety check in
// turn, and a test must then fail.
//
// The files in testdata list the removals, with a blank line between them:
//
//	# what is removed
//	in PATH/OF/FILE.go
//	test ARGUMENTS OF go test
//	- text that stands exactly once in the file; several lines if need be
//	+ what replaces it; nothing if there is no such line
//
// The source is never changed: the compiler reads the mutant through -overlay.
package mutants
