package ipc

// Check is one of the conditions that the morning summary looks for.
type Check string

// The checks, in the order in which a summary lists them.
const (
	OvernightUnplugged Check = "overnight_unplugged"
	InsufficientCharge Check = "insufficient_charge"
	TireWarning        Check = "tire_warning"
	OpenVehicleAlert   Check = "open_vehicle_alert"
)

// Summary is the data that answers the brief's operation summary. Its times are in
// UTC, with milliseconds. Its readers refuse any key that they do not know.
type Summary struct {
	SchemaVersion int `json:"schema_version"`
	// Day and HomeTimezone are both null if there is no home zone.
	Day             *string `json:"day"`
	HomeTimezone    *string `json:"home_timezone"`
	ObservedAt      string  `json:"observed_at"`
	CheckedVehicles int     `json:"checked_vehicles"`
	// Coverage is always partial, since Tessie does not say which firmware alerts are still open.
	Coverage         string           `json:"coverage"`
	UncoveredSources []string         `json:"uncovered_sources"`
	Vehicles         []VehicleSummary `json:"vehicles"`
}

// VehicleSummary is one car. A check that is in neither list found nothing wrong.
type VehicleSummary struct {
	Alias         string  `json:"alias"`
	Alerts        []Alert `json:"alerts"`
	UnknownChecks []Check `json:"unknown_checks"`
}

// Alert is a condition that was proved.
type Alert struct {
	Kind   Check       `json:"kind"`
	Detail AlertDetail `json:"detail"`
}

// AlertDetail has the members of its alert's kind, and no others.
type AlertDetail struct {
	// Of OvernightUnplugged.
	BatteryPercent    *float64 `json:"battery_percent,omitzero"`
	DailyLimitPercent int      `json:"daily_limit_percent,omitzero"`
	Samples           int      `json:"samples,omitzero"`
	Start             string   `json:"start,omitzero"`
	End               string   `json:"end,omitzero"`

	// Of InsufficientCharge.
	ShortfallKWh             float64  `json:"shortfall_kwh,omitzero"`
	ExpectedDeparturePercent *float64 `json:"expected_departure_percent,omitzero"`
	RequiredPercent          int      `json:"required_percent,omitzero"`
	DriveCount               int      `json:"drive_count,omitzero"`

	// Of TireWarning.
	Positions []string `json:"positions,omitzero"`

	// Of OpenVehicleAlert.
	Flags []string `json:"flags,omitzero"`
}
