package ipc

// ChargeKind is what a poll of calendar charging found or did for one car.
type ChargeKind string

// The kinds.
const (
	ChargeUnchanged ChargeKind = "unchanged"
	ChargeRaised    ChargeKind = "raised"
	// ChargeActive is a limit that an earlier poll raised.
	ChargeActive    ChargeKind = "active"
	ChargeRestored  ChargeKind = "restored"
	ChargeUnplugged ChargeKind = "unplugged"
	// ChargeShort is a car that is plugged in, and for which no higher limit would do more.
	ChargeShort ChargeKind = "short"
	ChargeHeld  ChargeKind = "held"
)

// ChargePoll is the data that answers the operation poll.
type ChargePoll struct {
	SchemaVersion int `json:"schema_version"`
	// Changed counts the cars whose new limit this poll saw confirmed. Neither count passes 100.
	Changed int `json:"changed"`
	Held    int `json:"held"`
	// Notice is none, submitted, uncertain, already_attempted or no_channel.
	Notice string       `json:"notice"`
	Items  []ChargeItem `json:"items"`
}

// ChargeItem is one car in a ChargePoll.
type ChargeItem struct {
	Kind    ChargeKind `json:"kind"`
	Vehicle string     `json:"vehicle"`
	// Reason is why a car is held.
	Reason string `json:"reason,omitzero"`
	// Limit is the charge limit after the poll, unless the car is held.
	Limit int `json:"limit,omitzero"`

	// These three are about tomorrow's drives. Stops is for a car that leaves full.
	RequiredPercent int     `json:"required_percent,omitzero"`
	ShortfallKWh    float64 `json:"shortfall_kwh,omitzero"`
	Stops           int     `json:"stops"`

	// Text is all of the above in plain words.
	Text string `json:"text"`
}

// ChargeStatus is the data that answers the operation status. It counts the cars' records.
type ChargeStatus struct {
	SchemaVersion  int `json:"schema_version"`
	States         int `json:"states"`
	Active         int `json:"active"`
	Held           int `json:"held"`
	OwnerOverrides int `json:"owner_overrides"`
	// ProviderOperations is how many requests the answer took, which is none.
	ProviderOperations int `json:"provider_operations"`
}

// ChargeEstimate is the data that answers the operation estimate.
type ChargeEstimate struct {
	SchemaVersion int  `json:"schema_version"`
	ForecastOnly  bool `json:"forecast_only"`
	// Vehicle is the alias or VIN, as it was asked for.
	Vehicle           string  `json:"vehicle"`
	UsableCapacityKWh float64 `json:"usable_capacity_kwh"`
	// MeasuredKWhPerKm has no allowance in it.
	MeasuredKWhPerKm float64 `json:"measured_kwh_per_km"`
	// MeasuredAt is the date of the older of those two measurements.
	MeasuredAt string `json:"measured_at"`
	// ExpectedDeparturePercent is null if the charge at departure cannot be forecast.
	ExpectedDeparturePercent *float64   `json:"expected_departure_percent"`
	Estimate                 ChargeNeed `json:"estimate"`
}

// ChargeNeed is what a distance takes, with the owner's allowances and reserve.
type ChargeNeed struct {
	RequiredKWh     float64 `json:"required_kwh"`
	RequiredPercent int     `json:"required_percent"`
	// ShortfallKWh is null if it depends on a charge at departure that cannot be forecast.
	ShortfallKWh *float64 `json:"shortfall_kwh"`
	// Stops is the least number of charges on the way. If the shortfall is null, it is for a car that leaves full.
	Stops int `json:"stops"`
}
