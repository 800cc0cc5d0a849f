//go:build !linux

package hostpath

import "iter"

// OtherTables yields nothing, because only Linux has mount namespaces.
func OtherTables() iter.Seq2[string, Table] { return func(func(string, Table) bool) {} }
