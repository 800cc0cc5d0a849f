// Package authorityv1 is the authority's gRPC API. The comments in the .proto
// files are its reference.
package authorityv1
