package disk

// withOlderCalls adds nothing: this architecture has no calls by path.
func withOlderCalls(calls map[uint32]call) map[uint32]call { return calls }
