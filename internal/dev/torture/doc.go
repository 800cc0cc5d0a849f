// Package torture holds the tests that fail the programs' file operations, cut
// their power and kill them, and then check that no effect was repeated and no
// acknowledged change was lost. They run on Linux.
//
// The fault sweep covers controls, harness runs, task operations, dispatches, the
// bridge, approvals and rules, the owner's changes, notices, charging, running late,
// secrets, migration, log rotation, starting and stopping. After each fault it
// restarts the programs and repeats the request. There must then be one effect at
// most, whose intent and permission were on disk before it, and the log must verify.
// Its disk honours fsync, tears no sector, and renames atomically.
//
// Plain go test runs a seeded sample, and -seed picks another. The -long flag
// runs every case and prints the counts.
package torture
