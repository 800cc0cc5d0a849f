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
