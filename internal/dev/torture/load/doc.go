// Package load holds the tests that search all that the programs say for what
// must stay hidden, and that give them too much: input past each limit, a flood
// of files, and a long run of mixed requests. They run on Linux.
//
// Plain go test runs small forms. The -long flag runs them at full size and
// prints the counts.
package load
