// Package disk gives unmodified programs a directory whose operations can fail
// and whose power can be cut. It needs Linux 5.19 and no privilege.
//
// A program runs under a seccomp filter that stops it at each file operation,
// SQLite's included, until this package has let the operation through or
// answered in the kernel's place. So no release binary holds a seam.
//
// What survives a power cut is a model, fed by fsync alone:
//
//   - A file has the contents of its last fsync, and is empty if it had none.
//   - A directory has the entries of its last fsync.
//   - A rename between directories is atomic, as on journaling file systems,
//     and lasts once either directory is synced.
//
// The model does not tear or reorder sectors, and it lets a later fsync save
// what a failed one did not.
package disk
