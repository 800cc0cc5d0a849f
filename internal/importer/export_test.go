package importer

// ReadCopy lets the fuzzer parse a file without waiting for it to be at rest.
var ReadCopy = readCopy
