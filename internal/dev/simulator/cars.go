package simulator

import (
	"fmt"
	"time"
)

// The cars that an account starts with. All but the first are locked.
const (
	OwnedVIN    = "5YJ3E1EA0RF000001" // "Red": OWNER, awake, unlocked
	SharedVIN   = "7SAYGDEE0RF000002" // "Blue": DRIVER, awake
	AsleepVIN   = "5YJSA1E20RF000003" // "Sleepy": OWNER, asleep
	ArchivedVIN = "5YJXCBE20RF000004" // "Old": OWNER, asleep, not active
)

// Car is the part of a vehicle that can change.
type Car struct {
	// Name and Access are served as null when empty.
	Name, Access           string
	Active, Asleep, Locked bool
	ClimateOn              bool
	Temperature            float64
	ChargingState          string
	Battery, ChargeLimit   int
	// Destination is the last value shared with the car.
	Destination string
	// Drives is the length of the history, which has one drive, charge and idle
	// an hour. Their ids count up from FirstDriveID.
	Drives int
	// Updated is served as each section's timestamp. A command advances it.
	Updated time.Time
}

type vehicle struct {
	Car
	vin    string
	number int
	tags   map[int]string // by drive id
	// settings is the rest of what commands change, by the names in stateBody.
	settings values
	// state is encoded when first asked for after a change.
	state []byte
}

// account is Tessie. The simulator's lock guards it.
type account struct {
	vehicles []*vehicle
	// encodedList is made when first asked for after a change.
	encodedList []byte
	// effects counts by each of the keys that Effects takes.
	effects map[string]int
}

func newAccount() account {
	a := account{effects: map[string]int{}}
	a.add(OwnedVIN, "Red").Locked = false
	a.add(SharedVIN, "Blue").Access = "DRIVER"
	a.add(AsleepVIN, "Sleepy").Asleep = true
	old := a.add(ArchivedVIN, "Old")
	old.Active, old.Asleep = false, true
	return a
}

func (a *account) add(vin, name string) *vehicle {
	v := &vehicle{vin: vin, number: len(a.vehicles) + 1, tags: map[int]string{}, settings: newSettings(), Car: Car{
		Name: name, Access: "OWNER", Active: true, Locked: true,
		Temperature: 20.5, ChargingState: "Stopped", Battery: 64, ChargeLimit: 80,
		Drives: 3, Updated: time.Now().Add(-10 * time.Second),
	}}
	a.vehicles = append(a.vehicles, v)
	a.encodedList = nil
	return v
}

// find returns nil if there is no such car.
func (a *account) find(vin string) *vehicle {
	for _, v := range a.vehicles {
		if v.vin == vin {
			return v
		}
	}
	return nil
}

// changed drops the encoded answers that show v.
func (a *account) changed(v *vehicle) { v.state, a.encodedList = nil, nil }

// Car returns a copy of a car. It panics if there is no such car.
func (s *Simulator) Car(vin string) (car Car) {
	s.locked(func() { car = s.account.find(vin).Car })
	return car
}

// Edit changes a car, which must exist. edit must not call the simulator.
func (s *Simulator) Edit(vin string, edit func(*Car)) {
	s.locked(func() {
		v := s.account.find(vin)
		edit(&v.Car)
		s.account.changed(v)
	})
}

// AddCars adds n cars that are owned, awake and locked, and returns their VINs.
// The fifth car of the account is named "Car 5", and so on.
func (s *Simulator) AddCars(n int) (vins []string) {
	s.locked(func() {
		for range n {
			number := len(s.account.vehicles) + 1
			vin := fmt.Sprintf("LRW3E7FA0RC%06d", number)
			s.account.add(vin, fmt.Sprintf("Car %d", number))
			vins = append(vins, vin)
		}
	})
	return vins
}

// SetCars adds cars, or removes the latest, until the account has n.
func (s *Simulator) SetCars(n int) {
	s.AddCars(n - len(read(s, &s.account.vehicles)))
	s.locked(func() {
		s.account.vehicles = s.account.vehicles[:n]
		s.account.encodedList = nil
	})
}

// Effects counts the writes that Tessie carried out, on any car and by either
// method. key is exactly one of: a write's name ("lock", "share", "set_tag"), a
// value given to share, or "" for all of them.
func (s *Simulator) Effects(key string) (count int) {
	s.locked(func() { count = s.account.effects[key] })
	return count
}
