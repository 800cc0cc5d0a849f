package importer

// ReadCopy lets the fuzzer parse a file without waiting to see that it is unchanged.
var ReadCopy = readCopy

// The property tests plan groups without an authority.
var (
	ChangesFor  = changesFor
	GroupsAfter = groupsAfter
	NeedsYes    = change.needsYes
	TierOf      = tierOf
)
