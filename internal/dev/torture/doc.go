// Package torture holds the tests that fail the programs' file operations, cut
// their power and kill them, and then check that no effect was repeated and no
// acknowledged change was lost. They run on Linux.
//
// Plain go test runs a seeded sample, and -seed picks another. The -long flag
// runs every case and prints the counts.
package torture
