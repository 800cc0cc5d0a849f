package demo

import "github.com/host-authority/host-authority/internal/dev/simulator"

// summary needs no calendar: the simulated car's rear right tire is low.
func (s *session) summary() {
	s.say("\n17. The morning summary finds a low tire, says what it could not check, and sends the car nothing")
	s.garage.Edit(simulator.OwnedVIN, func(_ *simulator.Car, life *simulator.Life) { life.Tires[3] = "low" })
	posts := s.sim.Posts()
	s.run(s.agent("parents", "brief")).expect(0, "Red: low tire pressure, rear right", "Could not check overnight").
		expectNone(s.sim.Locations()...)
	s.run(s.agent("family", "brief")).expect(4, "denied")
	s.expectPosts(posts)
}
