// Package manual keeps the docs true to the code. Its tests write the pages of
// docs/reference from the templates in testdata, fail if the committed pages
// differ, and follow every link in the release archive.
//
// After a change to a template or to what it names, run make generate.
package manual
