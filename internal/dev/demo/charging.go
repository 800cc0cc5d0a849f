package demo

import (
	"fmt"
	"time"

	"github.com/host-authority/host-authority/internal/dev/simulator"
	"github.com/host-authority/host-authority/internal/workflow"
)

// keptDays is how many days of drives the calendar has once the demo is over.
const keptDays = 30

// addDrives puts a long trip in the calendar, on the day that is days from now at home.
func (s *session) addDrives(days int) (out, back string) {
	const house, venue = simulator.HomeAddress, "3 Coast Rd, Westport"
	at := func(hour int) time.Time { return workflow.HourOf(time.Now().In(s.home), days, hour) }
	visit := fmt.Sprint("visit", days)
	out, back = visit+"-out", visit+"-back"
	s.google.AddPlace(venue, 120)
	s.google.Put(
		simulator.DriveBlock(out, "meeting_outbound", visit, house, venue, at(9), at(11)),
		simulator.DriveBlock(back, "meeting_return", visit, venue, house, at(15), at(17)))
	return out, back
}

// charging needs the phone to be paired. Home is put in a zone where it is evening now.
func (s *session) charging() {
	s.home = simulator.ZoneWhereItIs(20)
	out, back := s.addDrives(1)
	s.garage.Edit(simulator.OwnedVIN, func(car *simulator.Car, life *simulator.Life) {
		car.ChargingState, life.KmFromHome = "Charging", 0
	})
	posts, poll := s.sim.Posts(), s.agent("parents", "charging", "poll")

	s.say("\n20. Tomorrow has a long drive. In the evening the owner enrolls in charging, and sees the plan")
	s.runQuietly(s.owner("timezone", "--home", s.home.String())).expect(0)
	enroll := s.owner("charging", "enroll", "--yes", "--home", simulator.HomeLabel)
	s.say("  %s", enroll.shown)
	s.runQuietly(enroll).expect(0, "can be overwritten", "Enrolled")
	s.run(s.owner("charging", "plan")).expect(0, "would be raised from 80% to 91%")
	s.expectPosts(posts)

	s.say("\n21. A poll raises the limit and tells the phone, and a second does nothing more")
	s.run(poll).expect(0, "is raised from 80% to 91%", "The owner has been told")
	s.onPhone("Charging for tomorrow")
	s.run(poll).expect(0, "already sent a notice this evening")
	s.expectPosts(posts + 1)
	s.expectLimit(91)

	s.say("\n22. The drive is cancelled, and the next poll puts the limit back")
	s.google.Cancel(out)
	s.google.Cancel(back)
	s.run(poll).expect(0, "is back at 80%")
	s.expectPosts(posts + 2)
	s.expectLimit(80)
	for day := range keptDays { // so that whoever goes on from here has something to plan
		s.addDrives(1 + day)
	}
}

func (s *session) expectLimit(want int) {
	if got := s.sim.Car(simulator.OwnedVIN).ChargeLimit; got != want {
		s.check(fmt.Errorf("the car's charge limit is %d%%, not %d%%", got, want))
	}
}
