package simulator

import "time"

// Navigate puts a car in gear, on its way to a destination that lies km north of
// HomeAddress. As of now, it expects to be there at arrival. The car reports
// nothing newer until the next call.
func (g *Garage) Navigate(vin, destination string, km float64, arrival time.Time) {
	now := g.Now()
	lat, lng := PositionAt(km)
	g.Edit(vin, func(car *Car, life *Life) {
		car.Asleep, car.ChargingState, life.Gear = false, "Disconnected", "D"
		life.DriveState = values{
			"timestamp": now.UnixMilli(), "active_route_destination": destination,
			"active_route_latitude": lat, "active_route_longitude": lng,
			"active_route_minutes_to_arrival": arrival.Sub(now).Minutes(), "active_route_traffic_minutes_delay": 7,
		}
	})
}

// The meeting that LateForMeeting makes.
const (
	MeetingID    = "review1"
	MeetingVenue = "9 Mill Rd, Elgin"
	MeetingGuest = "guest@example.org"
)

// LateForMeeting puts a meeting with one guest in the calendar, to start in 20
// minutes, and its drive block, which has begun. The car drives there, and will be that late.
func (g *Garage) LateForMeeting(google *Google, vin string, late time.Duration) {
	const km = 30
	start := g.Now().Add(20 * time.Minute).Truncate(time.Minute)
	leave := start.Add(-km * time.Minute)
	google.AddPlace(MeetingVenue, km)
	google.Put(
		Event{
			ID: MeetingID, Title: "Budget review", Location: MeetingVenue, Start: start, End: start.Add(time.Hour),
			Guests: []Guest{{Email: OwnerEmail, Response: "accepted"}, {Email: MeetingGuest}},
		},
		DriveBlock("drive1", "meeting_outbound", MeetingID, HomeAddress, MeetingVenue, leave, start),
	)
	g.Navigate(vin, MeetingVenue, km, start.Add(late))
}
