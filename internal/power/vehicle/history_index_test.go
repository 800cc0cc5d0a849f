package vehicle_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/host-authority/host-authority/internal/core"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/dev/expect"
)

// copyIntent puts in the journal a file that another host wrote.
func (r *rig) copyIntent(number int) {
	intent := `{"schema_version":1,"binding":"` + strings.Repeat("b", 64) + `","outcome":"uncertain"}`
	path := r.core.Stores.Tessie.Join(fmt.Sprintf("command-%064x.json", number))
	expect.OK(r.t, os.WriteFile(path, []byte(intent), 0o600))
}

// serveLongJournal starts the broker as a service does, with that many uncertain controls.
func serveLongJournal(t *testing.T, files int) *rig {
	r := newRig(t, explicit)
	for number := range files {
		r.copyIntent(number)
	}
	r.core.Purpose = core.Serving
	expect.OK(t, r.Start(t.Context()))
	return r
}

func TestAFileCopiedIntoALongJournalIsFound(t *testing.T) {
	r := serveLongJournal(t, 500)
	r.succeeds(control("owner", "lock"))
	r.copyIntent(500) // while the service runs
	r.restart()
	expect.Equal(t, r.gauge("uncertain_commands"), 501)

	r.copyIntent(501) // while it is stopped
	r.restart()
	expect.Equal(t, r.gauge("uncertain_commands"), 502)
	newest, total, err := r.Journal("", false, 1)
	expect.OK(t, err)
	expect.Equal(t, total, 503)
	expect.Equal(t, newest[0].ID, fmt.Sprintf("%064x", 501))
}

func TestAnUnchangedJournalIsNotListedAgain(t *testing.T) {
	r := serveLongJournal(t, 500)
	r.succeeds(control("owner", "lock"))
	r.restart()
	// Only a listing would bring these rows back.
	expect.OK(t, r.core.DB.Write(func(tx *state.Tx) error {
		_, err := tx.Exec("DELETE FROM controls WHERE state = 'uncertain'")
		return err
	}))
	expect.Equal(t, r.gauge("uncertain_commands"), 0)
}

func TestTheFilesBesideAnUnchangedJournalAreKnownWithoutAListing(t *testing.T) {
	r := serveLongJournal(t, 500)
	scan := func() (names []string) {
		expect.OK(t, r.ScanBesideJournal(func(name string) bool {
			names = append(names, name)
			return true
		}))
		return names
	}
	expect.OK(t, os.WriteFile(r.core.Stores.Tessie.Join("beside"), nil, 0o600))
	listed := scan()
	others := slices.DeleteFunc(slices.Clone(listed), func(name string) bool { return strings.HasPrefix(name, "command-") })
	expect.Equal(t, len(listed)-len(others), 500)
	expect.Equal(t, slices.Contains(others, "beside"), true)
	r.restart()
	expect.Equal(t, scan(), others)
}
