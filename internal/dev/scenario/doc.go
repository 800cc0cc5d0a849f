// Package scenario holds only tests. Each plays out one way in which a host
// goes wrong, such as a full disk or a lost store, through the real programs.
package scenario
