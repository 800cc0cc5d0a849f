package refusal

// NotInEvent refuses the recipient of a proposal to tell of lateness.
const NotInEvent Code = "not_in_event"

func init() {
	messages[NotInEvent] = "The recipient must be another attendee who has not declined, or an email address that is " +
		"written in the event. The owner was not asked."
}
