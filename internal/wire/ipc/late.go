package ipc

// LateProposal is the data of running late's operations prepare and cancel.
type LateProposal struct {
	SchemaVersion int    `json:"schema_version"`
	ProposalID    string `json:"proposal_id"`
	// State is pending, approved, denied, cancelled, replaced, changed or expired.
	State string `json:"state"`
	// Text is what the owner is asked.
	Text string `json:"text"`
	// Buttons is always empty, since the owner answers the authority and not the agent.
	Buttons []struct{} `json:"buttons"`
}

// LateCounts is the data of the operation poll, for that poll alone.
type LateCounts struct {
	SchemaVersion int `json:"schema_version"`
	// Attempts is how many messages used a slot. Those in none of the next three counts were not sent.
	Attempts      int `json:"attempts"`
	OwnerSent     int `json:"owner_sent"`
	RecipientSent int `json:"recipient_sent"`
	Uncertain     int `json:"uncertain"`
	// Held is for how many events something was held back.
	Held int `json:"held"`
}

// LateStatus is the data of the operation status: the counts of the last week, and the proposals in force.
type LateStatus struct {
	LateCounts
	Pending  int `json:"pending"`
	Approved int `json:"approved"`
}
