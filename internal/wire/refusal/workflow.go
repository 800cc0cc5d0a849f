package refusal

// The codes that only workflows give.
const (
	NotEnrolled             Code = "not_enrolled"
	ChargeEnrollmentVersion Code = "charge_enrollment_version"
	NoEvidence              Code = "no_evidence"
	SourceChanged           Code = "source_changed"
)

func init() {
	messages[NotEnrolled] = "The owner has not enrolled this chat for planning, or the home zone is missing or has " +
		"changed. Ask them to run authority doctor."
	messages[ChargeEnrollmentVersion] = "The charging enrollment has an old version. Ask the owner to enroll again."
	messages[NoEvidence] = "Something that the workflow needs is missing, out of date or in conflict, and it does not " +
		"guess. The owner can read why in authority log."
	messages[SourceChanged] = "The policy, the home zone or the vehicles changed while the workflow ran. " +
		"Send it again with a new id."
}
