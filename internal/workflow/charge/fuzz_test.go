package charge

import (
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/host-authority/host-authority/internal/dev/expect"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// A file that is accepted is written back as it was, and stays valid through each step that a poll can take.
func FuzzChargeFiles(f *testing.F) {
	f.Add([]byte(heldRaise))
	raised, err := decodeUnderItsName[record]([]byte(heldRaise))
	expect.OK(f, err)
	f.Add(encode(raised.confirmed()))
	f.Add(encode(raised.rolledBack()))
	f.Add([]byte(`{"schema_version":2,"kind":"calendar_charge_notice","owner_chat":"o","home_timezone":"UTC",
"day":"2027-02-28","phase":"reserved","plan_sha256":"` + digest("") + `"}`))
	f.Fuzz(func(t *testing.T, saved []byte) {
		if notice, err := decodeUnderItsName[reservation](saved); err == nil {
			expectRoundTrip(t, notice)
		}
		r, err := decodeUnderItsName[record](saved)
		if err != nil {
			return
		}
		expectRoundTrip(t, r)
		expectRoundTrip(t, r.override())
		expect.Equal(t, isLimit(r.limit()), true)
		if r.Pending != nil {
			expectRoundTrip(t, r.rolledBack())
			expect.Equal(t, []int{r.rolledBack().limit(), r.confirmed().limit()}, []int{r.Pending.From, r.Pending.To})
		}
	})
}

func decodeUnderItsName[File file](saved []byte) (File, error) {
	var named File
	canonical := jsontext.Value(saved).Clone()
	_ = canonical.Canonicalize() // decode refuses what these two cannot read
	_ = json.Unmarshal(canonical, &named)
	return decode[File](named.fileName(), saved, refusal.ChargeStateVersion)
}

func expectRoundTrip[File file](t *testing.T, f File) {
	again, err := decode[File](f.fileName(), encode(f), refusal.ChargeStateVersion)
	expect.OK(t, err)
	expect.Equal(t, string(encode(again)), string(encode(f)))
}
