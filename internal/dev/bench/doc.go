// Package bench holds the benchmarks behind make bench. Each drives the real
// programs along one path, in turns with that path's floor: the work that it
// cannot avoid, written in the plainest way. A feature that has no plain floor is
// timed through each interface instead, and judged by how it grows with -scale.
package bench
