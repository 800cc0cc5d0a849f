// Package mutants shows that the tests notice the loss of a safety check. It
// removes each check in turn, and a test must then fail. The source is never
// changed: the compiler reads the mutant through -overlay.
//
// A comment "check: NAME" marks a check, at the end of its line or on the line
// above. Several names, with commas between them, mark several checks in one
// statement. Each name has one line in a file in testdata:
//
//	NAME PACKAGE TESTS [HOW]
//
// PACKAGE is beneath internal, and TESTS is a pattern for go test -run. With
// no HOW, the syntax of the marked statement decides what is removed:
//
//	return f(), err := f(), if err := f(); ...   f is not called, and gives nil
//	any other if, or a case                      the condition is false
//	any other statement                          it is skipped
//
// HOW is one of these:
//
//	always       the condition of the if or case is true
//	part 2       the second operand of &&, || or |, or argument or element, is dropped
//	part 2.1     the first part of the second part is dropped
//	OLD => NEW   text in the statement is replaced; the last resort, since a rename breaks it
//
// A mutant must allow more than the real code, since any test notices one that
// refuses everything. To read the mutants, and see that markers and lists agree:
//
//	go test -tags mutants -v ./internal/dev/torture/mutants
//
// Add -long to run the mutants, and -run /NAME to run only some.
package mutants
