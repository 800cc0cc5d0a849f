package schedule

import (
	"cmp"
	"os"
	"regexp"
	"strings"
	"sync"
	"time"
	_ "time/tzdata" // for hosts and containers that have no zone files

	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// Local is the zone of a schedule that follows the owner wherever they are.
const Local = "local"

// Zones is what an empty zone and Local stand for at one moment.
type Zones struct{ Host, Owner *time.Location }

// zoneName keeps out the other files of a system's zone directory.
var zoneName = regexp.MustCompile(`^[A-Z][\w+-]*(/[A-Z][\w+-]*){0,2}$`)

const maxZoneBytes = 65

// loadedZones spares each of many stored tasks the reading and parsing of a zone file.
var loadedZones sync.Map

// LoadZone returns the IANA zone with that name.
func LoadZone(name string) (*time.Location, error) {
	if zone, ok := loadedZones.Load(name); ok {
		return zone.(*time.Location), nil
	}
	if len(name) <= maxZoneBytes && zoneName.MatchString(name) && name != "Local" && name != "Factory" {
		if zone, err := time.LoadLocation(name); err == nil {
			loadedZones.Store(name, zone)
			return zone, nil
		}
	}
	return nil, refusal.InvalidTimezone.Errorf("time zone %.64q is not an IANA name such as Europe/Berlin", name)
}

const systemZoneFile = "/etc/localtime"

// HostZone returns the zone that a value of TZ stands for, or the system's if
// it is empty. The zone must have an IANA name, since each dispatch reports it.
func HostZone(tz string) (*time.Location, error) {
	name := cmp.Or(strings.TrimPrefix(tz, ":"), systemZoneFile)
	if strings.HasPrefix(name, "/") {
		name = nameOfZoneFile(name)
	}
	zone, err := LoadZone(name)
	if err != nil {
		return nil, refusal.InvalidTimezone.Errorf("the host's %w; set TZ to one", err)
	}
	return zone, nil
}

func nameOfZoneFile(path string) string {
	target, _ := os.Readlink(path) // empty if it is no link
	if _, name, ok := strings.Cut(cmp.Or(target, path), "zoneinfo/"); ok {
		return name
	}
	// Minimal systems have no such file, or a copy of UTC's.
	if abbreviation, _ := time.Now().Zone(); abbreviation == "UTC" && path == systemZoneFile {
		return "UTC"
	}
	return path
}

// wallClock is what clocks in zone show at t, carried in UTC.
func wallClock(t time.Time, zone *time.Location) time.Time { return t.UTC().Add(offsetAt(t, zone)) }

func offsetAt(t time.Time, zone *time.Location) time.Duration {
	_, seconds := t.In(zone).Zone()
	return time.Duration(seconds) * time.Second
}

// resolve is the instant at which clocks in zone show wall. In an overlap it
// is the first; in a gap it moves forward by the gap's length.
func resolve(wall time.Time, zone *time.Location) time.Time {
	const beyondAnyOffset = 24 * time.Hour
	early := wall.Add(-offsetAt(wall.Add(-beyondAnyOffset), zone))
	late := wall.Add(-offsetAt(wall.Add(beyondAnyOffset), zone))
	if !wallClock(early, zone).Equal(wall) && wallClock(late, zone).Equal(wall) {
		return late
	}
	return early
}

// Move is the instant at which clocks in to show what those in from show at t.
func Move(t time.Time, from, to *time.Location) time.Time { return resolve(wallClock(t, from), to) }
