package refusal

// The codes for a record of calendar charging that has another version.
const (
	ChargeStateVersion  Code = "charge_state_version"
	ChargeNoticeVersion Code = "charge_notice_version"
)

func init() {
	// The contract fixes these words.
	const message = "Calendar charge gate version is unsupported. Update the installed host charging reader for the " +
		"retained schema; preserve all charge-state and notice records. Never reset a gate, erase history or replay " +
		"an old command."
	messages[ChargeStateVersion], messages[ChargeNoticeVersion] = message, message
}
