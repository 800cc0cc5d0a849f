// Package geo measures the distance between two points on the earth.
package geo

import "math"

const earthRadiusMeters = 6_371_000

// Position is in degrees. It must reach no log, error or notice.
type Position struct {
	Latitude  float64 `json:"latitude"`
	Longitude float64 `json:"longitude"`
}

// IsValid is false out of range, and at 0, 0, which stands for "no fix".
func (p Position) IsValid() bool {
	return math.Abs(p.Latitude) <= 90 && math.Abs(p.Longitude) <= 180 && p != Position{}
}

// MetersTo is the great-circle distance, by the haversine formula.
func (p Position) MetersTo(q Position) float64 {
	const radians = math.Pi / 180
	north := math.Sin((q.Latitude - p.Latitude) * radians / 2)
	east := math.Sin((q.Longitude - p.Longitude) * radians / 2)
	haversine := north*north + math.Cos(p.Latitude*radians)*math.Cos(q.Latitude*radians)*east*east
	return 2 * earthRadiusMeters * math.Asin(math.Sqrt(min(1, haversine)))
}
