package policy

import (
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Enroll makes the policy version 3, with e as its enrollment of version 2.
func (d *Draft) Enroll(e Enrollment) error {
	encoded, err := json.Marshal(struct {
		Version           int               `json:"schema_version"`
		ID                string            `json:"enrollment_id"`
		OwnerChat         string            `json:"owner_chat"`
		HomeZone          string            `json:"home_timezone"`
		HomeLabels        []string          `json:"home_saved_locations"`
		DefaultVehicle    *string           `json:"default_vehicle"`
		EventVehicles     map[string]string `json:"event_vehicles"`
		PersonVehicles    map[string]string `json:"person_vehicles"`
		DailyLimitPercent *int              `json:"daily_limit_percent"`
		EveningHour       int               `json:"evening_hour"`
		ColdBuffer        float64           `json:"cold_buffer_fraction"`
		HighwayBuffer     float64           `json:"highway_buffer_fraction"`
		ReservePercent    float64           `json:"reserve_percent"`
		ChargeRateKW      *float64          `json:"charge_rate_kw"`
	}{
		2, e.ID, e.OwnerChat, e.HomeZone, e.HomeLabels, nullIfZero(e.DefaultVehicle), e.EventVehicles, e.PersonVehicles,
		nullIfZero(e.DailyLimitPercent), e.EveningHour, e.ColdBuffer, e.HighwayBuffer, e.ReservePercent,
		nullIfZero(e.ChargeRateKW),
	}, json.Deterministic(true), jsontext.WithIndentPrefix("  "), jsontext.WithIndent("  "))
	if err != nil {
		return err
	}
	text := replace(d.text, "schema_version", 3)
	start, end := locate(text, "charge_automation")
	if d.Version == 2 {
		_, end = locate(text, "low_battery_percent")
		start, encoded = end, slices.Concat([]byte(",\n  \"charge_automation\": "), encoded)
	}
	return d.accept(slices.Concat(text[:start], encoded, text[end:]))
}

func nullIfZero[T comparable](value T) *T {
	if value == *new(T) {
		return nil
	}
	return &value
}
