// Package bench holds the benchmarks behind make bench. Each drives the real
// programs along one path, in turns with that path's floor: the work that it
// cannot avoid, written in the plainest way.
package bench
