// Package bench holds the benchmarks behind make bench. Each drives the real
// programs along one path, in turns with that path's floor: the work that it
// cannot avoid, written in the plainest way. A feature that has no plain floor is
// timed through each interface instead, and judged by how it grows with -scale.
// Ten times the size should cost it at most ten times as much.
//
// The floors are:
//
//   - Policy: a gRPC health check on the same socket.
//   - A state read: its one GET, on a warm connection through the same gateway.
//   - A control: its GET and its POST, one fsync for the log, and two each for the
//     intent and the receipt.
//   - A harness run: a stat of each installed file, bubblewrap with the same
//     namespaces and mounts, and three fsyncs.
//   - A task change: one SQLite commit, and atomically writing the snapshots that it touches.
//   - Any of them by task file: also a health check and a file echo on inotify, with
//     two directory syncs for a control.
//   - An MCP call: the task files that it needs. A command also starts ipc-bridge --version.
//
// The floors of a state read and a task change leave out the gRPC call, and the
// latter also the log's fsync, so those two also report a ratio with these added.
// An approval has no floor: each of its halves must take under 10 ms at the median.
package bench
